"""Every kind of bad value in every field of a message, one field at a time. Fields are found by introspection."""

import importlib
import inspect
import math
import pkgutil
import typing
from typing import NamedTuple

import numpy as np

from confide.values import LARGEST_VALUE, Value, pack


class Lie(NamedTuple):
    """`plain` is the whole message, with one thing changed at `path`."""

    path: str
    plain: object

    @property
    def content(self):
        return pack(self.plain)


def lies(value, words=()):
    """`words` are other texts that mean something to the reader, such as the names of phases."""
    plain = value.model_dump()
    yield Lie("an unknown field", plain | {"noise": 0.0})
    for name, field in type(value).model_fields.items():
        yield Lie(f"{name} left out", {key: own for key, own in plain.items() if key != name})
        for path, bad in _instead_of(getattr(value, name), field.metadata, words):
            yield Lie(f"{name}{path}", plain | {name: bad})


def _instead_of(true, rules, words):
    yield from ((f" = {other!r}", other) for other in (None, "text", 1.5, {}))
    if isinstance(true, Value):
        yield from ((f".{lie.path}", lie.plain) for lie in lies(true, words))
    elif isinstance(true, np.ndarray):
        yield from ((f": {name}", np.asarray(bad)) for name, bad in _arrays(true).items())
    elif isinstance(true, tuple):
        plain = tuple(each.model_dump() if isinstance(each, Value) else each for each in true)
        others = {"empty": (), "shorter": plain[1:], "twice": plain * 2, "reversed": plain[::-1]}
        yield from ((f": {name}", bad) for name, bad in others.items())
        for path, bad in _instead_of(true[0], (), words) if true else ():
            yield f"[0]{path}", (bad, *plain[1:])
    elif isinstance(true, dict):
        for key, own in true.items():
            yield f": only {key}", {key: own}
            yield f": no {key}", {other: true[other] for other in true if other != key}
            yield f": a second {key}", true | {"stranger": own}
            yield from ((f"[{key}]{path}", true | {key: bad}) for path, bad in _instead_of(own, (), words))
    else:
        yield from ((f" = {bad!r:.40}", bad) for bad in _scalars(true, rules, words))


def _scalars(true, rules, words):
    """A field of a new type fails here, until it has bad values too."""
    limits = [getattr(rule, end) for rule in rules for end in ("ge", "gt", "le", "lt") if hasattr(rule, end)]
    if true is None or isinstance(true, bool):
        return [False, True, 0, 1]
    if isinstance(true, int):
        edges = (limit + step for limit in (true, *limits) for step in (-1, 0, 1))
        return sorted({0, -1, 2**31, -(2**63), 2**64 - 1, *edges} - {true})
    if isinstance(true, float):
        return [*sorted({0.0, -1.0, 5e-324, 1e-25, 1e308, *map(float, limits)}), math.inf, math.nan]
    if isinstance(true, bytes):
        flipped = bytes(byte ^ 1 for byte in true[-1:])
        return [b"", true[:-1], true[:-1] + flipped, true * 2, bytes(len(true))]
    if isinstance(true, str):
        return ["", true[:-1], true + " ", "\x1b[2J" * 10_000, *(word for word in words if word != true)]
    raise NotImplementedError(f"no bad values for {type(true)}")


def _arrays(true):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], true.shape)
    first = np.arange(true.size).reshape(true.shape) == 0
    return {
        "zero": 0 * signs,
        "tiny": 1e-44 * signs,
        "of size 1": signs,
        "of size 30": 30 * signs,
        "huge": np.full(true.shape, LARGEST_VALUE),
        "huge and negative": np.full(true.shape, -LARGEST_VALUE),
        "huge, with both signs": LARGEST_VALUE * signs,
        "one huge": np.where(first, LARGEST_VALUE, true),
        "one past the limit": np.where(first, 1e300, true.astype(float)),
        "one infinite": np.where(first, -np.inf, true),
        "one NaN": np.where(first, np.nan, true),
        "negated": -true,
        "doubled": 2 * true,
        "reversed": np.flip(true),
        "of the other precision": true.astype("f4" if true.dtype == "f8" else "f8"),
        "shorter": true[1:],
        "narrower": true[..., 1:],
        "empty": true[:0],
        "of no width": true[..., :0],
        "longer": np.concatenate([true, true]),
        "wider": np.concatenate([true, true], axis=-1),
        "transposed": true.T,
        "with another axis": true[..., None],
        "flat": true.ravel(),
        "a single number": np.float64(0),
    }


def values_in(package):
    """Every class of value that this package, or this module, defines."""
    inner = pkgutil.walk_packages(getattr(package, "__path__", ()), f"{package.__name__}.")
    return {
        kind
        for module in (package, *(importlib.import_module(each.name) for each in inner))
        for kind in vars(module).values()
        if inspect.isclass(kind) and issubclass(kind, Value) and kind.__module__ == module.__name__
    }


def unwalked(kinds, examples):
    """The fields of these classes, and of the values in them, for which no example has anything to change."""
    filled = {field for example in examples for field in _filled(example)}
    declared, waiting = set(), list(kinds)
    while waiting:
        kind = waiting.pop()
        if inspect.isclass(kind) and issubclass(kind, Value):
            new = {(kind, name) for name in (None, *kind.model_fields)} - declared
            declared |= new
            waiting += [kind.model_fields[name].annotation for _, name in new if name]
        else:
            waiting += typing.get_args(kind)
    return sorted(".".join(filter(None, (kind.__name__, name))) for kind, name in declared - filled)


def _filled(value):
    if isinstance(value, tuple):
        yield from _filled(value[0]) if value else ()
    elif isinstance(value, Value):
        yield type(value), None
        for name in type(value).model_fields:
            own = getattr(value, name)
            if own.size if isinstance(own, np.ndarray) else own not in (None, (), {}, b""):
                yield type(value), name
                yield from _filled(own)
