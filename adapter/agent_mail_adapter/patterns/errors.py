"""The one error of this package."""


class PatternError(ValueError):
    """A pattern cannot be used; the message names the cause."""
