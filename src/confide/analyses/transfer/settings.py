"""The `[transfer]` table."""

from pydantic import Field

from confide.study.analysis import Settings
from confide.study.section import Name, Names


class TransferSettings(Settings):
    table = "transfer"
    keep: Names = ()
    freeze: Names = ()
    like: dict[Name, Name] = Field(default={}, max_length=50)
    opposite: Names = ()
