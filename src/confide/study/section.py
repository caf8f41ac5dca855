"""What every table of a study file has in common."""

from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    Strict,
    StrictBool,
    StrictInt,
    StrictStr,
    model_validator,
)

from confide.errors import nearest
from confide.study.codes import distinct
from confide.wording import printable

MAX_LISTED = 10_000


class Section(BaseModel):
    """A frozen table that refuses unknown keys and suggests the nearest known one."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="strings")

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key `{key}`. {nearest(str(key), cls.model_fields)}")
        return table


def _listed(value: Any) -> Any:
    listed = value if isinstance(value, list | tuple) else [value]
    if len(listed) > MAX_LISTED:
        raise ValueError(f"it has {len(listed):,} entries; the limit is {MAX_LISTED:,}. List fewer")
    return listed


def _rising(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("write the low end first and the high end second, as in [18, 85]")
    if bounds[1] - bounds[0] < 1e-15:
        raise ValueError("its ends are closer than the limit of 1e-15. Use a smaller unit")
    return bounds


def _printable(name: str) -> str:
    # Names reach the steward's terminal, where a control character could redraw the approval.
    if not printable(name):
        raise ValueError("a name cannot hold a line break or a control character")
    return name


def _one_code(code: int | str) -> int | str:
    if set(str(code)) & set(";|,"):
        raise ValueError("give one code, without `;`, `|` or a comma")
    return code


def known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"`{name}` is not a time zone. Give a name such as Europe/Athens") from None
    return name


Name = Annotated[StrictStr, Field(min_length=1, max_length=500), AfterValidator(_printable)]
Number = Annotated[float, Strict(), Field(allow_inf_nan=False, ge=-1e15, le=1e15)]
Range = Annotated[tuple[Number, Number], AfterValidator(_rising)]
Code = StrictBool | StrictInt | Number | Name
ListedCode = Annotated[StrictInt | Name, AfterValidator(_one_code)]
Codes = Annotated[tuple[Code, ...], FailFast(), BeforeValidator(_listed), AfterValidator(distinct)]
Names = Annotated[tuple[Name, ...], FailFast(), BeforeValidator(_listed)]
Zone = Annotated[Name, AfterValidator(known_zone)]
