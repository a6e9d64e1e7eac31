"""The attack loop and its plugins. Only `white_box` sees a victim or a label, through its caller's margin function."""
