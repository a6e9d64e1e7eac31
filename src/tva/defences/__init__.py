"""Defences: input transformations and attack detectors."""
