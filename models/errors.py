"""The one error that this package raises for its callers' mistakes."""


class ModelError(Exception):
    """Weights or training data cannot be used; the message says why."""
