"""The package's exceptions. Their words are the command line's."""


class Error(Exception):
    """What went wrong, with the file, key or column and how to mend it."""


class UsageError(Error, ValueError):
    """The call or the model is wrong. It is what makes the programs exit with 2."""


class Fault(UsageError):
    """A mistake that the engine places on the line of the model file's `key`."""

    def __init__(self, key: str | None, cause: str, help: str | None = None) -> None:
        super().__init__(key, cause, help)
        self.key = key
        self.cause = cause
        self.help = help

    def __str__(self) -> str:
        text = f"{self.key}: {self.cause}" if self.key else self.cause
        return f"{text}\n  help: {self.help}" if self.help else text


class HeldBackError(Error):
    """The gate holds the finished run back. It is what makes the programs exit with 3."""
