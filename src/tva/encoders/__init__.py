"""Backbones that map raw pixels to features [batch, time, tokens, width]."""
