"""Errors that are shown to the user as a message, never as a traceback."""


class NvlError(Exception):
    """A refusal or a failure. The first line names the cause; further lines offer a way out."""

    exit_code = 1

    def report(self) -> str:
        return "nvl: " + str(self).replace("\n", "\n     ")


class UsageError(NvlError):
    """The command was called wrongly."""

    exit_code = 2
