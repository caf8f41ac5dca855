"""Numbers, and other people's text, as they are shown to a reader."""

import math

# No-break spaces, and the joiners that Persian, Indic scripts and emoji need.
HARMLESS = "\u00a0\u202f\u3000\u200c\u200d"


def escaped(text: str, *, keep: str = "") -> str:
    """With each character spelled out that is invisible, or that a terminal or an XML parser would act on."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)


def printable(text: str) -> bool:
    """Whether `text` is one line that cannot redraw a terminal."""
    return escaped(text, keep=HARMLESS) == text


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def with_minus(number: str) -> str:
    return number.replace("-", "−")


def places_for(low: float, high: float) -> int:
    """The decimal places that give a value in this range about four digits."""
    return max(0, 3 - math.floor(math.log10(high - low)))


def round_step(size: float) -> float:
    """The first of 1, 2, 5, 10, 20… or their tenths that is at least `size`."""
    unit = 10.0 ** math.floor(math.log10(size))
    return next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= size)
