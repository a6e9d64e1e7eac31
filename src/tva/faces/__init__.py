"""Face tracking and alignment."""
