"""Cutting each sample's window out of the days. A window ends on the sample's own day."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from confide.data.windows.diary import KEY
from confide.data.windows.settings import Windows


def cut(
    windows: Windows, days: pl.DataFrame, samples: pl.DataFrame
) -> tuple[NDArray[np.float32], NDArray[np.float64], NDArray[np.bool_]]:
    """For each sample: its days, oldest first; `Windows.derived`; and whether it has enough days."""
    places = days.select(KEY).with_row_index()
    rows = np.column_stack(
        [
            samples.select("patient", pl.col("day") - pl.duration(days=back))
            .join(places, KEY, how="left", maintain_order="left")["index"]
            .fill_null(len(days))
            for back in reversed(range(windows.days))
        ]
    )
    sequences = np.empty((*rows.shape, len(windows.features)), np.float32)
    statistics = []
    for place, daily in enumerate(days.drop(KEY)):
        sequences[:, :, place] = values = np.append(daily.to_numpy(), np.nan)[rows]
        statistics += _mean_and_sd(values)
    seen = ~np.isnan(sequences)
    present = seen.any(axis=2)
    if windows.gaps == "drop":
        present &= seen[:, :, [not feature.optional for feature in windows.features.values()]].all(axis=2)
    return sequences, np.column_stack(statistics), present.sum(axis=1) >= windows.fewest_days


def _mean_and_sd(values: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Each row's mean and SD over the days that have a value. With one such day, the SD is missing."""
    count = (~np.isnan(values)).sum(axis=1)
    mean = np.nansum(values, axis=1) / np.where(count, count, np.nan)
    squares = np.nansum((values - mean[:, None]) ** 2, axis=1)
    return [mean, np.sqrt(squares / np.where(count > 1, count, np.nan))]
