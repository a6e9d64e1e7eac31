"""One module per kind of data set. Its entry point `build(settings, inputs)` returns a Manifest."""
