"""The libraries that only some studies need."""

import importlib
from typing import Any

from confide.errors import ConfideError, ErrorCode


def lacking(library: str, extra: str, purpose: str) -> ConfideError:
    """`purpose` begins the sentence. The command names no package, since Confide is not on an index."""
    return ConfideError(
        f"{purpose} needs `{library}`. In Confide's folder, run `pip install '.[{extra}]'`.",
        ErrorCode.INSTALLATION,
    )


def needed(module: str, extra: str, purpose: str) -> Any:
    """The module, or a message with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise lacking(module, extra, purpose) from None
