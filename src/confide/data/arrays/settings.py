"""The kinds of feature that come from a device's raw logs: key events, and motion."""

from typing import ClassVar, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from confide.study.arrays import ArrayFeature, Shapes
from confide.study.section import Names, Number

MAX_STEPS = 2000
ACCELEROMETER = ("acc_x", "acc_y", "acc_z")
GYROSCOPE = ("gyro_x", "gyro_y", "gyro_z")
LETTER_CHANNELS = ("duration", "gap", "distance in x", "distance in y")
SPECIAL_KEYS = ("backspace", "space", "enter", "shift", "autocorrect", "suggestion", "switch", "other")


class Keys(ArrayFeature):
    """A typing session as views of up to `steps` steps. `accelerometer` is a column, like `column`."""

    reader: ClassVar = "confide.data.arrays.keys:read_keys"
    log_columns: ClassVar = {
        **dict.fromkeys(("key", "event"), "code"),
        **dict.fromkeys(("time", "duration", "dx", "dy", *ACCELEROMETER), "number"),
    }
    accelerometer: Names = ()
    steps: StrictInt = Field(default=100, ge=1, le=MAX_STEPS)
    fewest: StrictInt = Field(default=10, ge=1, le=MAX_STEPS)

    def columns(self, name: str) -> tuple[str, ...]:
        return (*super().columns(name), *self.accelerometer)

    def shapes(self, name: str) -> Shapes:
        views = {"letters": LETTER_CHANNELS, "special": SPECIAL_KEYS}
        views |= {"accelerometer": ACCELEROMETER} if self.accelerometer else {}
        return {f"{name}.{view}": (self.steps, len(channels)) for view, channels in views.items()}


class Motion(ArrayFeature):
    """`seconds` of a recording at `rate` steps a second, from the time in the column `start` or its beginning."""

    reader: ClassVar = "confide.data.arrays.motion:read_motion"
    log_columns: ClassVar = dict.fromkeys(("time", *ACCELEROMETER, *GYROSCOPE), "number")
    start: Names = ()
    seconds: Number = Field(default=5, gt=0)
    rate: Number = Field(default=20, ge=0.5, le=1000)
    gyroscope: StrictBool = True

    @property
    def steps(self) -> int:
        return round(self.seconds * self.rate)

    @property
    def channels(self) -> tuple[str, ...]:
        return (*ACCELEROMETER, *GYROSCOPE) if self.gyroscope else ACCELEROMETER

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        if not 1 <= self.steps <= MAX_STEPS:
            raise ValueError(f"`seconds` times `rate` must make from 1 to {MAX_STEPS:,} steps")
        return self

    def columns(self, name: str) -> tuple[str, ...]:
        return (*super().columns(name), *self.start)

    def shapes(self, name: str) -> Shapes:
        return {name: (self.steps, len(self.channels))}
