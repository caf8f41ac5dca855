"""confide.init"""

from pathlib import Path

from confide.data.drafting.draft import draft_study
from confide.data.sources import Source
from confide.errors import ConfideError, ErrorCode, coded
from confide.vocabulary import argument


def init(data: Source, outcome: str, *, patient: str | None = None, out: str | Path | None = None) -> str:
    """Draft a study from a file of records.

    Args:
        data: A table, a folder of tables, a database's URL, or a pandas or Polars frame.
        outcome: The column to predict. For a questionnaire, any of its items.
        patient: The column that names a person, if it is not found.
        out: A new file for the draft.

    Returns:
        The draft, as TOML. Read the lines that are marked CHECK.

    Raises:
        ConfideError: The records cannot be read or lack a named column, or `out` exists.
    """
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
