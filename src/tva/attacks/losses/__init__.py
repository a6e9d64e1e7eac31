"""One module per loss. Each defines `loss(adversarial, clean, attack, step)`: see `tva.attacks.objective.Loss`."""
