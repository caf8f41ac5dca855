"""A public set of candidate codes, too many to list as features, from which a study selects."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, model_validator

from confide.data.clinical.settings import DaysWindow, Window
from confide.study.arrays import ArrayFeature, Shapes
from confide.study.section import ListedCode

MAX_CANDIDATES = 200_000


def _first_then_last(ends: tuple[int, int]) -> tuple[int, int]:
    if ends[0] > ends[1]:
        raise ValueError("write the first id and then the last, as in [4000000, 4020000]")
    return ends


Id = Annotated[StrictInt, Field(ge=0, lt=10**18)]
IdRange = Annotated[tuple[Id, Id], AfterValidator(_first_then_last)]


class CodeSet(ArrayFeature):
    """A row holds a bit for each candidate. With a cohort, candidates are concept ids in `days` before the index."""

    kind: Literal["codes"]
    codes: tuple[ListedCode, ...] = Field(default=(), fail_fast=True)
    ranges: tuple[IdRange, ...] = Field(default=(), fail_fast=True)
    days: DaysWindow | None = None

    @cached_property
    def candidates(self) -> tuple[int | str, ...]:
        ranged = (code for first, last in self.ranges for code in range(first, last + 1))
        return tuple(dict.fromkeys((*self.codes, *ranged)))

    @property
    def days_before(self) -> tuple[int, int]:
        return Window(days=self.days).span(nearest=0)

    def shapes(self, name: str) -> Shapes:
        return {name: ((len(self.candidates) + 7) // 8,)}

    def feature(self, name: str, code: int | str, *, cohort: bool) -> dict[str, Any]:
        """One candidate, as a later study lists it."""
        if cohort:
            return {"concepts": code} | ({} if self.days is None else {"days": self.days})
        return {"column": self.columns(name), "has": code}

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        count = len(self.codes) + sum(last - first + 1 for first, last in self.ranges)
        if not 1 <= count <= MAX_CANDIDATES:
            raise ValueError(f"`codes` and `ranges` give {count:,} candidates. Give 1 to {MAX_CANDIDATES:,}")
        return self
