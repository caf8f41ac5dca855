"""Describing a column using only values that many people share."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from confide.data.tables.cells import NO_VALUE, Floats, NumberStyle, numbers, readable
from confide.data.tables.problems import Problems
from confide.data.tables.table import Column
from confide.study.codes import code_key
from confide.wording import round_step

MIN_PEOPLE = 10
_MAX_NUMBERED_LEVELS = 8
_MAX_LEVELS = 50
_NO_ANSWER = re.compile(
    r"refused|declined|missing|unknown|no answer|not (answered|known|stated|asked)|(don'?t|do not) know"
    r"|prefer not to (say|answer)"
)
_HIGH_CODES = (7, 8, 9, 77, 88, 97, 98, 99, 777, 888, 997, 998, 999, 7777, 8888, 9999, 77777, 99999, 999999)
_LOW_CODES = (-1, -7, -8, -9, -77, -88, -98, -99, -999, -9999, -99999)


@dataclass(frozen=True)
class Profile:
    column: Column
    # A number for each row's patient.
    people: pl.Series

    @property
    def name(self) -> str:
        return " ".join(self.column.name.split())

    @cached_property
    def words(self) -> list[str]:
        """The name's parts, in lower case."""
        return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name).lower())

    @cached_property
    def text(self) -> pl.Series:
        """Each cell in lower case, or null where it is blank."""
        text = readable(self.column).cast(pl.String).str.strip_chars().str.to_lowercase()
        return text.set(text.is_in([word for word in NO_VALUE if word != "none"]).fill_null(False), None)

    @cached_property
    def _refusals(self) -> pl.Series:
        return self.text.str.contains(f"^({_NO_ANSWER.pattern})$").fill_null(False)

    @cached_property
    def _parsed(self) -> Floats:
        return numbers(self.column, (), NumberStyle(), Problems())

    @cached_property
    def words_among_numbers(self) -> int:
        """How many cells hold an answer that is no number."""
        return self.text.filter(
            ~self._refusals & pl.Series(np.isnan(self._parsed)) & (self.text != "none")
        ).count()

    @cached_property
    def _raw(self) -> Floats | None:
        """The cells as numbers, unless the column is one of words, or of levels such as 1, 2, "3 or more"."""
        found = self._parsed[~np.isnan(self._parsed)]
        allowed = 0 if len(np.unique(found)) <= _MAX_NUMBERED_LEVELS else len(found) / 20
        return self._parsed if len(found) and self.words_among_numbers <= allowed else None

    @cached_property
    def missing(self) -> list[int | float | str]:
        """Codes for no answer. They come from fixed lists, so they say nothing of anyone."""
        codes: list[int | float | str] = [*self.text.filter(self._refusals).unique().sort()]
        labels = self.column.labels.items()
        codes += [as_written(code) for code, label in labels if _NO_ANSWER.fullmatch(label.strip().lower())]
        if self._raw is not None:
            codes += _sentinels(np.unique(self._raw[~np.isnan(self._raw)]))
        else:
            codes += [code for code in _LOW_CODES if (self.text == str(code)).any()]
        return list({code_key(code): code for code in codes}.values())

    @cached_property
    def numbers(self) -> Floats | None:
        if self._raw is None:
            return None
        codes = [code for code in self.missing if not isinstance(code, str)]
        return np.where(np.isin(self._raw, codes), np.nan, self._raw)

    @cached_property
    def values(self) -> pl.Series:
        """Each row's answer, as a number or as text in lower case."""
        if self.numbers is None:
            codes = pl.Series([str(code) for code in self.missing], dtype=pl.String)
            return self.text.set(self.text.is_in(codes.implode()).fill_null(False), None).alias("value")
        return pl.Series("value", self.numbers, nan_to_null=True)

    @cached_property
    def distinct(self) -> pl.Series:
        return self.values.drop_nulls().unique().sort()

    @property
    def whole(self) -> bool:
        return self.numbers is not None and bool((self.distinct % 1 == 0).all())

    @cached_property
    def common(self) -> dict[Any, int | float | str]:
        """The values that enough people share, each with its spelling for the study."""
        rows = pl.DataFrame({"value": self.values, "person": self.people, "cell": self.column.values})
        groups = rows.drop_nulls("value").group_by("value")
        shared = groups.agg(pl.col("person").n_unique(), pl.col("cell").first())
        found = {}
        for value, _, cell in shared.filter(pl.col("person") >= MIN_PEOPLE).sort("value").iter_rows():
            spelling = " ".join(str(cell).split()) if isinstance(value, str) else as_written(value)
            if str(spelling).isprintable() and 0 < len(str(spelling)) <= 200:
                found[value] = spelling
        return found

    def keys(self, *, ordered: bool = False) -> dict[str, Any] | None:
        """The column as a feature, or None where too few people share what it holds."""
        answered = self.values.is_not_null()
        if len(self.distinct) < 2 or self.people.filter(answered).n_unique() < MIN_PEOPLE:
            return None
        missing = {"missing": self.missing} if self.missing else {}
        few = len(self.distinct) <= _MAX_NUMBERED_LEVELS or set(self.distinct) <= set(self.column.labels)
        if self.numbers is not None and (ordered or not (self.whole and few)):
            return {"range": self._range(), **missing}
        levels = list({code_key(level): level for level in self.common.values()}.values())
        covered = self.values.is_in(list(self.common)).sum() if levels else 0
        if not 2 <= len(levels) <= _MAX_LEVELS or 2 * covered < answered.sum():
            return None
        rare = {"other_levels": "missing"} if len(self.common) < len(self.distinct) else {}
        return {"levels": levels, **missing, **rare}

    def _range(self) -> list[int | float]:
        low, high = self.distinct[0], self.distinct[-1]
        step = round_step((high - low) / 8)
        bounds = []
        for value, rounded, outward in ((low, math.floor, -1), (high, math.ceil, 1)):
            steps = rounded(value / step)
            if value and math.isclose(steps * step, value) and value not in self.common:
                steps += outward
            bounds.append(as_written(min(max(steps * step, -1e15), 1e15)))
        return bounds


def as_written(value: Any) -> Any:
    """A number as a person would write it."""
    if isinstance(value, str):
        return value
    return int(value) if float(value).is_integer() else float(f"{value:.12g}")


def _sentinels(values: Floats) -> list[int]:
    """The usual codes for no answer, where a gap parts them from the real values."""
    real = values[~np.isin(values, [*_HIGH_CODES, *_LOW_CODES])]
    if not len(real):
        return []
    low, high, whole = real[0], real[-1], bool((real % 1 == 0).all())
    found = []
    for code in (code for code in _HIGH_CODES if code > high and code in values):
        if (whole and code - high > 1) if code < 10 else code - high > (high - low) / 2:
            found.append(code)
        else:
            high = code
    for code in (code for code in _LOW_CODES if code < low and code in values):
        # On a short scale, -1 is as likely the step below 0.
        if (low >= 0 and (code < -1 or high > 2)) or low - code > high - low + 1:
            found.append(code)
    return sorted(found)
