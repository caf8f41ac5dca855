"""Where a site's data may lie, and what messages call that place."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl

if TYPE_CHECKING:
    import pandas

Source: TypeAlias = "str | os.PathLike[str] | pl.DataFrame | pandas.DataFrame"

POSTGRES = "the PostgreSQL database"
_SERVER = re.compile(r"^[\w+:]{2,}:[/\\]|\bpassword=")


def path_of(source: Any) -> Path | None:
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None


def origin_of(source: Any) -> str:
    return str(path_of(source) or "the table")


def is_url(source: object) -> bool:
    """Whether `source` names a server, and so may hold a password. A `Path` keeps one of its slashes."""
    return isinstance(source, str | os.PathLike) and bool(_SERVER.search(os.fspath(source)))


def source_name(source: object) -> str:
    """`source` as it may be shown and stored."""
    return POSTGRES if is_url(source) else str(source)
