"""The root of the project's errors. It lies here because `models` imports no other package."""


class No2fillError(Exception):
    """A failure that a user can act on. Its message names the cause, and holds no secret."""


class ModelError(No2fillError):
    """Weights or training data cannot be used."""
