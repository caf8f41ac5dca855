"""The errors that a user is meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches

from confide.wording import HARMLESS, escaped

_LONGEST_LINE = 1500


class ConfideError(Exception):
    """A mistake that the user can mend. Its message names the place, the cause and the mend.

    It may quote a file that another party wrote, so long lines are cut and control characters are spelled out.
    """

    def __init__(self, message: str) -> None:
        super().__init__("\n".join(map(_fit_to_print, message.split("\n"))))


class RunError(ConfideError):
    """A run that stopped through no mistake in the command: a refusal, or a total that failed its check."""


class Hopeless(RunError):
    """The run can never go on."""


def _fit_to_print(line: str) -> str:
    if len(line) > _LONGEST_LINE:
        line = f"{line[: _LONGEST_LINE // 3]} … {line[-_LONGEST_LINE // 3 :]}"
    return escaped(line, keep=HARMLESS)


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known name, or lists some when none is close."""
    names = {option.casefold(): option for option in known}
    if close := get_close_matches(name[:_LONGEST_LINE].casefold(), names, n=1):
        return f"Did you mean `{names[close[0]]}`?"
    listed = ", ".join(f"`{option}`" for option in list(names.values())[:12])
    return f"Choose from {listed}{', …' if len(names) > 12 else '.'}"
