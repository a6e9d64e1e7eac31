"""One module per figure kind, with `build(rows, settings)`, which returns a matplotlib figure."""
