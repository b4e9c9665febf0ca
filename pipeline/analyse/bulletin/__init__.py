"""The bulletin: one self-contained page on a period."""
