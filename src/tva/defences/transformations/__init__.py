"""One module per transformation. Each exports its subclass of `Transformation` as `build`."""
