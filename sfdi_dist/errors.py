"""Errors that a user can act on. Each message names the file, the cause and the remedy."""


class SfdiError(ValueError):
    """An input cannot be processed. `exit_status` is what a command then exits with."""

    exit_status = 1


class UsageError(SfdiError):
    """The command, the settings or the study file is wrong, so nothing was started."""

    exit_status = 2


class TooLargeError(SfdiError):
    """An input is past a stated limit."""
