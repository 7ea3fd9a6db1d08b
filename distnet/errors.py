"""The endings that reach a user as one message, with no traceback."""

from distnet.redaction import redact


class _Message(Exception):
    """An error whose text holds no URL's password or token."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(redact(part) if isinstance(part, str) else part for part in parts))


class Refused(_Message):
    """Work that cannot start, because of usage, config, data or environment. Exit code 2."""


class Failed(_Message):
    """A run that started and cannot go on. Exit code 1."""


class Stopped(SystemExit):
    """A run that saved and stopped on request. The same call continues it. Exit code 75.

    All ranks raise it together. It is an exit, so a script that does not catch it ends with 75.
    """

    def __init__(self, message: str = "Stopped on request.") -> None:
        super().__init__(redact(message))
        self.code = 75


def out_of_host_memory(error: MemoryError) -> str:
    """The message for an allocation that the system has declined."""
    detail = f" ({error})" if str(error) else ""
    return f"The host is out of memory{detail}. Use a smaller model, batch or data.memory."
