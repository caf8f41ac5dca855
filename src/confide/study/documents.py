"""Reading a TOML or JSON document within limits, and saying in one message what is wrong with it."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ValidationError

from confide.errors import ConfideError

MAX_DOCUMENT_BYTES = 2_000_000
MAX_DEPTH = 16
MAX_KEYS, MAX_ENTRIES = 20_000, 200_000
MAX_JSON_VALUES = 10_000_000
_MOST_FAULTS = 20
Document = TypeVar("Document", bound=BaseModel)

_TOO_DEEP = f"tables and lists are nested past the limit of {MAX_DEPTH} deep"
# The parser's time and memory grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{2 * MAX_DEPTH}}}"""
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_PASTED = {
    "\u00a0\u202f\u3000": "a no-break or wide space. Type a plain one",
    "“”„‘’": "curly quotes. Type straight ones",
    "`": "backticks. Remove them",
}
_IN_TOML_WORDS = {
    "float_type": "should be a number, without quotes",
    "int_type": "should be a whole number, without quotes",
    "bool_type": "should be true or false, without quotes",
    "missing": "this key is required",
    "tuple_type": "should be a list in square brackets",
    "model_type": "should be a table",
    "dict_type": "should be a table",
}


def read_bytes(path: Path, most: int = MAX_DOCUMENT_BYTES, *, mend: str = "Check the path.") -> bytes:
    try:
        with path.open("rb") as file:
            # A pipe states no size, so the read is bounded too.
            if path.stat().st_size <= most and len(content := file.read(most + 1)) <= most:
                return content
    except OSError as error:
        raise ConfideError(f"{path}: {error.strerror}. {mend}") from None
    raise ConfideError(f"{path}: larger than the limit of {most // 10**6} MB. {mend}")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        text = read_bytes(path).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        if _DEEP_KEY.search(text):
            raise RecursionError
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise ConfideError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfideError(f"{path}: {_TOO_DEEP}. Check its brackets and dots.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfideError(f"{path}: not valid TOML: {error}. {_mend(text, error)}") from None
    except ValueError:
        raise ConfideError(f"{path}: a number in it has thousands of digits. Shorten it.") from None


def _mend(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Names what a word processor or a web page put in the faulty line, since the eye would miss it."""
    number = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1] if number else ""
    pasted = (f"That line has {words}." for marks, words in _PASTED.items() if set(marks) & set(line))
    return next(pasted, "Mend that line.")


def parse_json(content: bytes) -> dict[str, Any]:
    """The table that `content` holds, or ValueError."""
    if sum(map(content.count, b",[{")) > MAX_JSON_VALUES:
        raise ValueError(f"it holds more than the limit of {MAX_JSON_VALUES:,} values")
    try:
        table = json.loads(content, parse_constant=_not_a_number)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if not isinstance(table, dict):
        raise ValueError("it holds no table")
    return table


def _not_a_number(word: str) -> NoReturn:
    raise ValueError(f"it holds {word}")


def check_outline(value: Any, place: tuple[Any, ...] = ()) -> None:
    """Raise ValueError for what no document of ours holds, so that no later code has to expect it."""
    fault = None
    if isinstance(value, dict | list | tuple):
        most = MAX_KEYS if isinstance(value, dict) else MAX_ENTRIES
        if len(place) > MAX_DEPTH:
            fault, place = _TOO_DEEP, place[:3]
        elif len(value) > most:
            fault = f"it has {len(value):,} entries; the limit is {most:,}. List fewer"
        else:
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(key, str):
                    check_outline(key, place)
                check_outline(inner, (*place, key))
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        fault = "a whole number is past the limit of 64 bits. Shorten it, or put it in quotes if it is a code"
    elif isinstance(value, str) and _SURROGATE.search(value):
        fault = "some text is not valid Unicode. Type it again"
    if fault:
        raise ValueError(": ".join(filter(None, (".".join(map(str, place)), fault))))


def validated(schema: type[Document], document: Mapping[str, Any], origin: str) -> Document:
    """`document` as a `schema`, or one error that lists each fault at its key."""
    try:
        check_outline(document)
        _check_format(schema, document)
        return schema.model_validate(document)
    except ValidationError as error:
        lines = [": ".join(filter(None, (origin, *fault))) for fault in _faults(error, document).items()]
        raise ConfideError("\n".join(lines)) from None
    except (ValueError, ConfideError) as error:
        raise ConfideError(f"{origin}: {error}") from None


def _check_format(schema: type[BaseModel], document: Any) -> None:
    """A later format has keys that are unknown here, and naming those would mislead."""
    found = document.get("format") if isinstance(document, dict) else None
    if (ours := schema.model_fields.get("format")) and isinstance(found, int) and found > ours.default:
        raise ValueError(f"written in format {found}. Upgrade Confide to open it.")


def _faults(error: ValidationError, document: Any) -> dict[str, str]:
    faults: dict[str, str] = {}
    for fault in error.errors(include_url=False, include_context=False, include_input=False):
        place = _place(document, fault["loc"], absent=fault["type"] == "missing")
        # A list whose only entry is faulty is also reported as too short.
        if not any(known.startswith(f"{place}.") for known in faults):
            cause = _IN_TOML_WORDS.get(fault["type"], fault["msg"].removeprefix("Value error, "))
            faults.setdefault(place, cause)
        if len(faults) == _MOST_FAULTS:
            break
    return faults


def _place(document: Any, location: tuple[int | str, ...], *, absent: bool) -> str:
    """The keys of `location` that the user wrote, without pydantic's names for the members of a union."""
    keys = []
    for key in location:
        try:
            document = document[key]
        except (LookupError, TypeError):
            keys += [key] if absent else []
            break
        keys.append(key)
    return ".".join(map(str, keys))
