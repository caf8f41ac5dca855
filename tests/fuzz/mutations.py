"""Valid documents made wrong, by structure and by bytes, and the one way in which a reader may say so."""

import copy
import datetime
import json
import math
import warnings

from hypothesis import strategies as st

from confide.errors import ConfideError

LONGEST_MESSAGE = 12_000


def nested(depth, wrap=lambda inner: [inner]):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


NUMBERS = [0, 1, -1, 2, 255, 10**4, 10**6, 2**31, 2**63, -(2**63), 10**30, 10**400]
NUMBERS += [0.0, 0.5, -0.5, 5e-324, 1e-300, 1e-12, 1e15, 1e308, math.inf, -math.inf, math.nan]
TEXTS = [
    "",
    " ",
    "a",
    "1",
    "nan",
    "a\0b",
    "\x1b[2J",
    "a\nb",
    "\u202e",
    "\ud800",
    "../..",
    "é" * 400,
    "a" * 50_000,
]
SHAPES = [
    True,
    False,
    None,
    [],
    [[]],
    [1],
    [0, 0],
    [1, "a"],
    ["a", "a"],
    [0, 5e-324],
    [-1e15, 1e15],
    {},
    {"a": 1},
]
SHAPES += [{"kind": []}, nested(150), nested(150, lambda inner: {"a": inner}), datetime.date(2020, 1, 1)]
ODD = [*NUMBERS, *TEXTS, *SHAPES]


def places(document, place=()):
    """The way to every value. A list's first two entries stand for the rest."""
    keys = range(min(2, len(document))) if isinstance(document, list) else ()
    for key in document if isinstance(document, dict) else keys:
        yield (*place, key)
        if len(place) < 6:
            yield from places(document[key], (*place, key))


def at(document, place):
    for key in place:
        document = document[key]
    return document


def with_value(document, place, value):
    """A copy with `value` at `place`. Tables on the way are made."""
    if not place:
        return value
    changed, key = copy.copy(document), place[0]
    changed[key] = with_value(
        changed.get(key, {}) if isinstance(changed, dict) else changed[key], place[1:], value
    )
    return changed


@st.composite
def mutants(draw, document, odd=ODD, most=2):
    """`document` with values replaced, moved, removed or repeated, or keys renamed."""
    for _ in range(draw(st.integers(1, most))):
        if not (known := list(places(document))):
            break
        *way, key = draw(st.sampled_from(known))
        parent = copy.copy(at(document, way))
        change = draw(st.sampled_from(["odd", "odd", "odd", "moved", "removed", "repeated"]))
        if change == "odd":
            parent[key] = odd[draw(st.integers(0, len(odd) - 1))]
        elif change == "moved":
            parent[key] = at(document, draw(st.sampled_from(known)))
        elif change == "removed":
            del parent[key]
        elif isinstance(parent, list):
            parent.append(parent[key])
        else:
            parent[TEXTS[draw(st.integers(0, len(TEXTS) - 1))]] = parent[key]
        document = with_value(document, way, parent)
    return document


_SPLICES = [
    b"\0",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b"\r",
    b'"',
    b"[" * 3000,
    b"{" * 3000,
    b"9" * 5000,
    b"\\ud800",
]
_SPLICES += [b"\x91" * 3000, b"\xdd\xff\xff\xff\xff", b"\xc9\xff\xff\xff\xff", b"a." * 3000]


@st.composite
def damaged(draw, content):
    """`content` cut short, or with bytes flipped, put in, left out or repeated."""
    start = draw(st.integers(0, max(0, len(content) - 1)))
    end = draw(st.integers(start, min(len(content), start + 80)))
    head, tail = content[:start], content[start:]
    splice = draw(st.sampled_from(_SPLICES) | st.binary(min_size=1, max_size=8))
    flipped = bytes(byte ^ 1 << draw(st.integers(0, 7)) for byte in tail[:1])
    changes = [
        head,
        head + splice + tail,
        head + flipped + tail[1:],
        head + content[end:],
        content[:end] + tail,
    ]
    return changes[draw(st.integers(0, len(changes) - 1))]


def as_json(document):
    return json.dumps(document, default=str).encode()


def as_toml(document):
    """Unlike a library's writer, it writes whatever it is given."""

    def value(own):
        if isinstance(own, dict):
            return "{" + ", ".join(map(pair, own.items())) + "}"
        if isinstance(own, list):
            return "[" + ", ".join(map(value, own)) + "]"
        return json.dumps(own) if isinstance(own, str | bool) else str(own)

    def pair(item):
        return f"{json.dumps(item[0])} = {value(item[1])}"

    return "\n".join(map(pair, document.items())).encode()


def damaged_file(document, write):
    return mutants(document).map(write) | damaged(write(document))


def read_or_refused(read, *, naming=""):
    """What `read()` gives, or None after one short message that is safe to print. Anything else fails."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            return read()
    except ConfideError as error:
        message = str(error)
    assert naming in message and len(message) < LONGEST_MESSAGE, message[:500]
    assert all(line.isprintable() for line in message.split("\n")), ascii(message[:500])
    return None
