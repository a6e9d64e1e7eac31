"""One module per model family. Each defines `build(path, size, device)`, which loads the published files."""
