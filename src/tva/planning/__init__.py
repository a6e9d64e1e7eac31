"""Turns a study config into jobs and cache keys. It imports no torch."""
