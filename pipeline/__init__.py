"""The outside world to and from arrays."""
