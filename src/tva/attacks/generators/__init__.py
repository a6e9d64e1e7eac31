"""One module per generator. Each defines `build(settings, paths, epsilon)`, which returns an `engine.Generator`."""
