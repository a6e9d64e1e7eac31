"""Components shared by the temporal action detectors."""
