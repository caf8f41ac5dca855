"""Scoring new people with a saved model."""

from pathlib import Path

import polars as pl

from confide.analyses.result import Result
from confide.data.sources import Source
from confide.errors import ErrorCode, coded
from confide.learning.predictions import write_predictions


@coded(ErrorCode.RESULT)
def load(folder: str | Path) -> Result:
    return Result.load(folder)


def predict(
    folder: str | Path | Result,
    data: Source,
    *,
    out: str | Path | None = None,
    mapping: Path | None = None,
    site: str | None = None,
    shared: bool = False,
) -> pl.DataFrame:
    """The predictions, also written as CSV if `out` is given. `data` needs no outcome columns.

    A real site's personal model is used unless `shared` is set. `site` picks one of a simulation's.
    """
    result = folder if isinstance(folder, Result) else load(folder)
    with coded(ErrorCode.DATA):
        table = result.predict(data, mapping=mapping, site=site, shared=shared)
    if out is not None:
        write_predictions(table, Path(out))
    return table
