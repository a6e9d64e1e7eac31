"""One module per language model kind. Each defines `build(settings, paths, device, precision)`."""
