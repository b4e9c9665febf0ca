"""The root of the project's errors. It lies here because `models` imports no other package."""


class No2fillError(Exception):
    """A user can act on this failure. Its message names the cause, and holds no secret."""


class ModelError(No2fillError):
    """Weights or training data cannot be used."""
