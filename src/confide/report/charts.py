"""Charts as lists of shapes, which a template writes out as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from confide.wording import round_step, with_minus

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREY, INK, FAINT = "#0072b2", "#d55e00", "#7b848d", "#1c2329", "#e4e8ec"
HALF_WIDTH, FULL_WIDTH = 340, 700
_LONGEST_LABEL = 44
Point = tuple[float, float]


class Shape(NamedTuple):
    tag: str
    attributes: dict[str, str]
    text: str = ""


@dataclass
class Chart:
    title: str
    width: int
    height: int
    shapes: list[Shape] = field(default_factory=list)

    def add(self, tag: str, text: str = "", **attributes: str | float) -> None:
        written = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 2):g}"
            for name, value in attributes.items()
        }
        self.shapes.append(Shape(tag, written, text))

    def text(self, x: float, y: float, text: str, anchor: str = "middle", **style: str | float) -> None:
        self.add("text", text, x=x, y=y, text_anchor=anchor, **style)

    def path(self, points: Iterable[Point], colour: str, **style: str | float) -> None:
        written = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self.add("polyline", "", **{"points": written, "fill": "none", "stroke": colour, **style})


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    percent: bool = False
    whole: bool = False

    @property
    def step(self) -> float:
        return max(round_step((self.high - self.low) / 5.5), self.whole)

    def ticks(self) -> list[tuple[float, str]]:
        first, last = math.ceil(self.low / self.step - 1e-9), math.floor(self.high / self.step + 1e-9)
        places = max(0, -math.floor(math.log10(self.step)))
        values = (index * self.step for index in range(first, last + 1))
        return [(v, f"{v * 100:g}%" if self.percent else with_minus(f"{v:.{places}f}")) for v in values]

    def place(self, value: float) -> float:
        return min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))


def around(label: str, values: Sequence[float], *, percent: bool = False) -> Axis:
    """An axis with round ends that holds all the values."""
    low, high = min(values), max(values)
    step = Axis(label, low, max(high, low + max(abs(low), 1) * 0.01)).step
    low = math.floor(low / step + 1e-9) * step
    return Axis(label, low, max(math.ceil(high / step - 1e-9) * step, low + step), percent)


class Plot:
    """A chart with two axes. What falls outside them is drawn on their edge."""

    _LEFT, _TOP, _RIGHT, _BOTTOM = 60, 12, 16, 42

    def __init__(self, title: str, x: Axis, y: Axis, *, height: int = 290) -> None:
        self.chart, self.x, self.y = Chart(title, HALF_WIDTH, height), x, y
        self._keys = 0
        (left, bottom), (right, top) = self.at((x.low, y.low)), self.at((x.high, y.high))
        for value, label in x.ticks():
            across = self.at((value, y.low))[0]
            self.chart.path([(across, top), (across, bottom + 4)], FAINT)
            self.chart.text(across, bottom + 17, label)
        for value, label in y.ticks():
            up = self.at((x.low, value))[1]
            self.chart.path([(left - 4, up), (right, up)], FAINT)
            self.chart.text(left - 7, up + 4, label, "end")
        self.chart.path([(left, top), (left, bottom), (right, bottom)], GREY)
        self.chart.text((left + right) / 2, height - 7, x.label)
        self.chart.text(-(top + bottom) / 2, 13, y.label, transform="rotate(-90)")

    def at(self, point: Point) -> Point:
        width = self.chart.width - self._LEFT - self._RIGHT
        height = self.chart.height - self._TOP - self._BOTTOM
        return self._LEFT + self.x.place(point[0]) * width, self._TOP + (1 - self.y.place(point[1])) * height

    def line(self, points: Iterable[Point], colour: str = BLUE) -> None:
        self.chart.path(map(self.at, points), colour, stroke_width=1.8, stroke_linejoin="round")

    def guide(self, points: Iterable[Point], colour: str = GREY) -> None:
        self.chart.path(map(self.at, points), colour, stroke_dasharray="4 3", stroke_width=1.1)

    def band(self, lower: Sequence[Point], upper: Sequence[Point]) -> None:
        self.chart.path(map(self.at, [*lower, *reversed(upper)]), "none", fill=BLUE, fill_opacity=0.15)

    def dot(
        self, point: Point, interval: Sequence[float] = (), colour: str = BLUE, radius: float = 2.8
    ) -> None:
        if interval:
            self.chart.path([self.at((point[0], end)) for end in interval], colour, stroke_width=1.2)
        x, y = self.at(point)
        self.chart.add("circle", cx=x, cy=y, r=radius, fill=colour)

    def key(self, text: str, colour: str = INK, *, top: bool = False, left: bool = False) -> None:
        """A line of the legend, in a corner."""
        x, y = self.at((self.x.low if left else self.x.high, self.y.high if top else self.y.low))
        y += 15 * (1 + self._keys) if top else -8 - 15 * self._keys
        self._keys += 1
        self.chart.text(x + (8 if left else -6), y, text, "start" if left else "end", fill=colour)


class Estimate(NamedTuple):
    """A row of a forest plot. One with no value shows its note alone; one with no note either is a heading."""

    label: str
    note: str = ""
    value: float | None = None
    interval: Sequence[float] = ()
    colour: str = BLUE


def forest(title: str, rows: Sequence[Estimate], axis: Axis, reference: float | None = None) -> Chart:
    left = 40 + 6 * min(_LONGEST_LABEL, max(len(row.label) for row in rows))
    right, bottom = FULL_WIDTH - 140, 8 + 19 * len(rows)
    chart = Chart(title, FULL_WIDTH, bottom + 42)

    def across(value: float) -> float:
        return left + axis.place(value) * (right - left)

    for value, label in axis.ticks():
        chart.path([(across(value), 4), (across(value), bottom + 4)], FAINT)
        chart.text(across(value), bottom + 17, label)
    chart.path([(left, bottom), (right, bottom)], GREY)
    chart.text((left + right) / 2, bottom + 35, axis.label)
    if reference is not None:
        chart.path([(across(reference), 4), (across(reference), bottom)], GREY, stroke_dasharray="4 3")
    for index, row in enumerate(rows):
        y = 14 + 19 * index
        weight = "normal" if row.note else "bold"
        chart.text(12 if row.note else 2, y + 4, _shortened(row.label), "start", font_weight=weight)
        chart.text(right + 18, y + 4, row.note, "start", fill=GREY if row.value is None else INK)
        if row.value is not None:
            chart.path([(across(end), y) for end in row.interval], row.colour, stroke_width=1.5)
            chart.add("circle", cx=across(row.value), cy=y, r=3.5, fill=row.colour)
    return chart


def flow(top: Sequence[str], aside: Sequence[str], parts: Sequence[Sequence[str]]) -> Chart:
    """A box, one beside the line that leaves it, and a row of boxes below. Each holds a heading and a count."""
    chart, middle = Chart("Flow of participants", FULL_WIDTH, 176), FULL_WIDTH / 2

    def box(x: float, y: float, width: float, lines: Sequence[str]) -> None:
        chart.add("rect", x=x - width / 2, y=y, width=width, height=42, rx=3, fill="#f5f8fa", stroke=GREY)
        chart.text(x, y + 17, lines[0])
        chart.text(x, y + 33, lines[1], font_weight="bold")

    chart.path([(middle, 44), (middle, 77), (middle + 80, 77)], GREY)
    for index, lines in enumerate(parts):
        x = middle + (index - (len(parts) - 1) / 2) * 225
        chart.path([(middle, 77), (middle, 112), (x, 112), (x, 130)], GREY)
        box(x, 130, 205, lines)
    box(middle, 2, 280, top)
    box(middle + 200, 56, 240, aside)
    return chart


def _shortened(text: str) -> str:
    """Long names often differ at their ends, so the middle goes."""
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 13]}…{text[-12:]}"
