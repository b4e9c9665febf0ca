"""Checks the stores against the kept inputs, and remakes them."""
