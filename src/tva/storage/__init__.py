"""Atomic, versioned and checksummed files."""
