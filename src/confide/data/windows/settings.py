"""A study on daily sensing: a sample is a dated form, with the days that lead up to it."""

from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, StrictInt, model_validator

from confide.study.features import Feature
from confide.study.section import Name, Names, Section

MAX_DAYS = 366
MAX_DAILY_FEATURES = 1000
# The array that holds a sample's days, oldest first, and the models that take it.
DAYS = "days"
SEQUENCE_MODELS = ("birnn",)


def known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"`{name}` is not a time zone. Give a name such as Europe/Athens") from None
    return name


Zone = Annotated[Name, AfterValidator(known_zone)]


class DailyFeature(Feature):
    group: Name = "other"

    @model_validator(mode="after")
    def _a_number(self) -> Self:
        if self.levels:
            raise ValueError("a daily feature is a number. Give `range`, such as [0, 1] for yes or no")
        return self


class Windows(Section):
    """`days` counts the form's own day. A day is present if it has a value of any daily feature."""

    date: Names = Field(default=("date",), min_length=1)
    form_date: Names = ()
    time_zone: Zone | None = None
    days: StrictInt = Field(default=5, ge=1, le=MAX_DAYS)
    gaps: Literal["mask", "drop"] = "mask"
    min_days: StrictInt | None = Field(default=None, ge=1)
    features: dict[Name, DailyFeature] = Field(min_length=1, max_length=MAX_DAILY_FEATURES)

    @property
    def fewest_days(self) -> int:
        return self.days if self.gaps == "drop" else self.min_days or (self.days + 1) // 2

    @property
    def groups(self) -> dict[str, list[int]]:
        """The places of each group's daily features."""
        found: dict[str, list[int]] = {}
        for place, feature in enumerate(self.features.values()):
            found.setdefault(feature.group, []).append(place)
        return found

    @property
    def statistics(self) -> dict[str, Feature]:
        """Each daily feature's mean and standard deviation over the window, as features of a sample."""
        found = {}
        for name, feature in self.features.items():
            low, high = feature.range or (0, 1)
            found[f"{name}_mean"] = Feature(range=(low, high))
            found[f"{name}_sd"] = Feature(range=(0, (high - low) / 2))
        return found

    @model_validator(mode="after")
    def _enough_days(self) -> Self:
        if self.min_days and self.gaps == "drop":
            raise ValueError('with gaps = "drop" every day is needed. Remove `min_days`')
        if self.fewest_days > self.days:
            raise ValueError(f"a window has only {self.days} days. Lower `min_days`, or raise `days`")
        return self
