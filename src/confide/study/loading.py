"""A study from its file, or from the same tables in Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from confide.study.documents import read_toml, validated
from confide.study.schema import Study


def parse_study(document: Mapping[str, Any], origin: str = "study") -> Study:
    return validated(Study, document, origin)


def load_study(path: str | Path) -> Study:
    path = Path(path)
    return parse_study({"name": path.stem, **read_toml(path)}, str(path))
