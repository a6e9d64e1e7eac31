"""Decoding, the lossless frame store, and sampling."""
