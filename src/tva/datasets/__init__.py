"""Readers that convert the file layout of a data set into a manifest of samples."""
