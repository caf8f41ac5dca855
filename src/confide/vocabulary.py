"""How a message names an argument or an action: as Python does, unless a front end has words of its own.

The name is worded while the message is written, so the text that a message quotes is never touched.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Vocabulary:
    """Python's words. A front end overrides both methods."""

    def argument(self, name: str, value: str) -> str:
        return f"`{name}={value}`" if value else f"`{name}`"

    def action(self, name: str, *values: str, **options: str) -> str:
        given = ", ".join([*values, *(f"{option}={value or '...'}" for option, value in options.items())])
        return f"`confide.{name.replace('.', '().')}({given})`"

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Word the messages of this thread or task, until the block ends."""
        token = _IN_USE.set(self)
        try:
            yield
        finally:
            _IN_USE.reset(token)


_PYTHON = Vocabulary()
_IN_USE = ContextVar("vocabulary", default=_PYTHON)


def argument(name: str, value: str = "") -> str:
    """The words for the API's argument `name`. `value` is a placeholder, such as "N"."""
    return _IN_USE.get().argument(name, value)


def action(name: str, *values: str, **options: str) -> str:
    """The words for a function of the API, such as "fetch", or a party's method, such as "site.restore"."""
    return _IN_USE.get().action(name, *values, **options)
