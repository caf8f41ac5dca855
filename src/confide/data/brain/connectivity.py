"""Connectivity: the Pearson correlations between regions' time series."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from confide.data.arrays.files import read_files
from confide.data.arrays.reading import FeatureSource
from confide.data.brain.scans import scan_finder
from confide.data.brain.series import EXTENSIONS, LARGEST_FILE, time_series
from confide.data.brain.settings import Connectivity
from confide.data.tables.cells import Floats
from confide.errors import ConfideError
from confide.wording import counted

FEWEST_TIME_POINTS = 10


def read_connectivity(feature: Connectivity, reading: FeatureSource) -> dict[str, NDArray[np.float32]]:
    """Each pair above the diagonal, row by row, over the root of their number: so the norm is at most 1."""
    pairs, partial = np.triu_indices(feature.regions, 1), []
    orders: dict[frozenset[str], tuple[list[str], Path]] = {}

    def read(path: Path) -> Floats:
        series, names = time_series(path, feature, reading.mapping.file.encoding)
        order, first = orders.setdefault(frozenset(names), (names, path))
        if names != order:
            raise ConfideError(f"{path}: its regions are in another order than in {first}. Use the atlas's.")
        matrix = correlations(series, path)
        if not matrix.diagonal().all():
            partial.append(path)
        return np.asarray(matrix[pairs] / math.sqrt(feature.vector_width()))

    vectors = read_files(
        reading,
        reading.column(feature.columns(reading.name)),
        (feature.vector_width(),),
        read,
        largest=LARGEST_FILE,
        locate=scan_finder(reading, feature.suffix, EXTENSIONS),
    )
    if partial:
        reading.note(
            f"regions without a signal have correlations of 0, in {counted(len(partial), 'file')} "
            f"such as {partial[0]}"
        )
    return {reading.name: vectors}


def correlations(series: Floats, path: Path) -> Floats:
    """`series` has a row a region. Flat or absent regions get 0, and time points with a gap are left out."""
    present = ~np.isnan(series).all(axis=1)
    series = np.nan_to_num(series[:, ~np.isnan(series[present]).any(axis=0)])
    if series.shape[1] < FEWEST_TIME_POINTS:
        raise ConfideError(
            f"{path}: {counted(series.shape[1], 'complete time point')}, and a correlation needs "
            f"{FEWEST_TIME_POINTS}. Extract the series again, or blank its cell."
        )
    live = series.max(axis=1) > series.min(axis=1)
    if live.sum() < 2:
        raise ConfideError(f"{path}: the regions' series are flat. Extract them again, or blank its cell.")
    matrix = np.zeros((len(series), len(series)))
    matrix[np.ix_(live, live)] = np.corrcoef(series[live] / np.abs(series[live]).max(axis=1, keepdims=True))
    return matrix
