"""Device selection, the training loop, filters, spans and prefetching."""
