"""The errors of this package."""


class PatternError(ValueError):
    """A pattern cannot be used; the message names the cause."""


class OutsideError(PatternError):
    def __init__(self) -> None:
        super().__init__("it is outside the project")
