"""One module per transform. Each defines `build`, a subclass of `tva.attacks.transform.Transform`."""
