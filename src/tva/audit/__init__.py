"""From a model and some videos to the config of a study. It imports no torch."""
