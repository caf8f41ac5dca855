"""What class a key is of, and where it lies. Keys are named as browsers name them, in lower case."""

import re
from math import nan

from confide.data.arrays.settings import SPECIAL_KEYS

LETTER = -1
# Each row of a US keyboard, plain and shifted, and how far it is indented, in keys.
_ROWS = (
    ("`1234567890-=", "~!@#$%^&*()_+", 0.0),
    ("qwertyuiop[]\\", "qwertyuiop{}|", 1.5),
    ("asdfghjkl;'", 'asdfghjkl:"', 1.75),
    ("zxcvbnm,./", "zxcvbnm<>?", 2.25),
)
_NAMED = "backquote minus equal bracketleft bracketright backslash semicolon quote comma period slash"
_PLACES = {
    character: (indent + column, float(row))
    for row, (plain, shifted, indent) in enumerate(_ROWS)
    for characters in (plain, shifted)
    for column, character in enumerate(characters)
}
_PLACES |= {name: _PLACES[character] for name, character in zip(_NAMED.split(), "`-=[]\\;',./", strict=True)}
_PLACES |= {f"{'digit' if key.isdigit() else 'key'}{key}": at for key, at in _PLACES.items() if len(key) == 1}
_PLACES |= {f"numpad{digit}": (18.5 + (digit - 1) % 3, 3.0 - (digit - 1) // 3) for digit in range(10)}
_PLACES["intlbackslash"] = (1.25, 3.0)
# For logs that never held the character.
ANY_LETTER = ("letter", "alphanum", "alphanumeric", "character", "digit", "punctuation")
_CLASSES = {
    "backspace": "backspace|delete|del",
    "space": "space|spacebar",
    "enter": "enter|return|numpadenter",
    "shift": "shift|shiftleft|shiftright|capslock",
    "autocorrect": "auto-?correct(ion)?",
    "suggestion": "suggestion",
    "switch": "switch",
    "other": ".*",
}
_PATTERN = re.compile("|".join(f"(?P<{name}>{names})" for name, names in _CLASSES.items()), re.DOTALL)


def special_class(key: str) -> int:
    """The place of the key's class in `SPECIAL_KEYS`, or `LETTER` for one that types a character."""
    if len(key) == 1 or key in _PLACES or key in ANY_LETTER:
        return LETTER
    match = _PATTERN.fullmatch(key)
    assert match and match.lastgroup
    return SPECIAL_KEYS.index(match.lastgroup)


def place(key: str) -> tuple[float, float]:
    return _PLACES.get(key, (nan, nan))
