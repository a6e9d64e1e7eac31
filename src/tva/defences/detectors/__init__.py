"""One module per attack detector. Each exports its class as `build`: see `tva.defences.detector.Detector`."""
