"""What a study predicts."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from confide.errors import nearest
from confide.study.codes import code_key, distinct
from confide.study.instruments import INSTRUMENTS, Scale
from confide.study.section import Codes, Name, Names, Number, Range, Section


@dataclass(frozen=True)
class Head:
    """One output of a model, whose target always lies in [0, 1].

    A yes-or-no outcome has one head. Ordered bands have one for each "at or above". A score has one,
    whose target is the score's place in its `range`.
    """

    outcome: str
    name: str
    cutoff: float | None = None
    range: tuple[float, float] | None = None


class Outcome(Section):
    kind: Literal["binary", "bands", "score"] = "binary"
    instrument: Name | None = None
    items: tuple[Name, ...] = Field(default=(), fail_fast=True)
    scale: Name | None = None
    first_code: StrictInt = 0
    column: Names = ()
    positive: Codes = ()
    negative: Codes = ()
    cutoff: Number | None = None
    bands: tuple[Number, ...] = Field(default=(), max_length=20)
    range: Range | None = None
    missing: Codes = ()
    optional: StrictBool = False

    @property
    def key(self) -> Scale | None:
        """The instrument's scoring key, if the outcome comes from one."""
        return INSTRUMENTS[self.instrument][self.scale] if self.instrument else None

    @property
    def columns(self) -> tuple[str, ...]:
        """The scored items, or else the names under which a site's table may hold it."""
        return tuple(self.items[item - 1] for item in self.key.scored) if self.key else self.column

    @property
    def band_starts(self) -> tuple[float, ...]:
        return self.bands or (self.key.bands if self.key else ())

    @property
    def band_names(self) -> tuple[str, ...]:
        return (f"below {self.band_starts[0]:g}", *(f"from {start:g}" for start in self.band_starts))

    def heads(self, name: str) -> tuple[Head, ...]:
        key = self.key
        if self.kind == "bands":
            return tuple(Head(name, f"{name}>={start:g}", cutoff=start) for start in self.band_starts)
        if self.kind == "score":
            return (Head(name, name, range=self.range or ((0, key.highest) if key else None)),)
        return (Head(name, name, cutoff=key.cutoff if key and self.cutoff is None else self.cutoff),)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.instrument:
            self._check_instrument(self.instrument)
        elif not self.column:
            raise ValueError("give `instrument` and `items`, or `column` with `positive` or `cutoff`")
        elif self.items or self.scale or self.first_code:
            raise ValueError("`items`, `scale` and `first_code` need an `instrument`")
        if self.negative and not self.positive:
            raise ValueError("`negative` goes with `positive`")
        distinct([*self.positive, *self.negative, *self.missing])
        self._check_kind()
        return self

    def _check_instrument(self, instrument: str) -> None:
        if instrument not in INSTRUMENTS:
            raise ValueError(f"unknown instrument `{instrument}`. {nearest(instrument, INSTRUMENTS)}")
        if self.column or self.positive:
            raise ValueError("an instrument takes `items` and `cutoff`, not `column` or `positive`")
        scales = INSTRUMENTS[instrument]
        if self.scale not in scales:
            named = [scale for scale in scales if scale]
            mend = f"needs a `scale`. {nearest(self.scale or '', named)}" if named else "has no `scale`"
            raise ValueError(f"{instrument} {mend}")
        key = scales[self.scale]
        if len(self.items) != key.length or len(set(self.items)) != key.length:
            raise ValueError(
                f"{instrument} has {key.length} scored items, and `items` lists {len(set(self.items))} "
                f"different columns in {len(self.items)} places. List each once, in the form's order"
            )
        real = range(self.first_code, self.first_code + key.top + 1)
        if answers := [code for code in self.missing if code_key(code) in real]:
            raise ValueError(f"{answers[0]} is a real answer of {instrument}; take it out of `missing`")
        for start in [*self.bands, *([] if self.cutoff is None else [self.cutoff])]:
            if not 0 < start <= key.highest:
                raise ValueError(f"{instrument} scores run from 0 to {key.highest}; {start:g} divides nobody")

    def _check_kind(self) -> None:
        belongs_to = {"positive": "binary", "cutoff": "binary", "bands": "bands", "range": "score"}
        for key, kind in belongs_to.items():
            if getattr(self, key) not in (None, ()) and kind != self.kind:
                raise ValueError(f'`{key}` belongs to `kind = "{kind}"`, and this outcome is "{self.kind}"')
        heads = self.heads("")
        if self.kind == "binary" and (heads[0].cutoff is None) == (not self.positive):
            raise ValueError(
                f"{self.instrument} has no agreed cutoff; give `cutoff`"
                if self.instrument
                else "give either `positive = [...]` or `cutoff`"
            )
        if self.kind == "bands" and (not heads or any(a >= b for a, b in pairwise(self.bands))):
            raise ValueError("give `bands`: the rising scores at which each band after the lowest begins")
        if self.kind == "score" and heads[0].range is None:
            raise ValueError("a score needs its `range = [low, high]`")
