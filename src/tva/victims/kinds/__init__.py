"""One module per victim kind. Each defines `build(settings, classes, width, encoder)`."""
