"""confide.init"""

from pathlib import Path

from confide.data.drafting.draft import draft_study
from confide.data.sources import Source
from confide.errors import ConfideError, ErrorCode, coded
from confide.vocabulary import argument


def init(data: Source, outcome: str, *, patient: str | None = None, out: str | Path | None = None) -> str:
    """Draft a study that predicts the column `outcome`, and return its TOML. `out` must be a new file."""
    with coded(ErrorCode.DATA):
        draft = draft_study(data, outcome, patient=patient, name=Path(out).stem if out else "study")
    if out:
        try:
            with Path(out).open("x", encoding="utf-8") as file:
                file.write(draft)
        except FileExistsError:
            raise ConfideError(
                f"{out}: already exists, and is left as it is. Give another {argument('out')}."
            ) from None
        except OSError as error:
            raise ConfideError(f"{out}: {error.strerror}. Check the path.") from None
    return draft
