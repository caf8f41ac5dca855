"""The `[selection]` table."""

from pydantic import Field, StrictBool, StrictInt

from confide.study.analysis import Settings

MAX_KEEP = 1000


class Selection(Settings):
    table = "selection"
    keep: StrictInt | None = Field(default=None, ge=1, le=MAX_KEEP)
    step: StrictInt = Field(default=50, ge=1, le=200)
    everywhere: StrictBool = True
