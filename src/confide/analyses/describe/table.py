"""The cells of a baseline table. Of its columns, the first is for all patients and the others are the groups."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from confide.analyses.describe.variables import Variable
from confide.federation.disclosure import hidden, small
from confide.federation.intervals import SHARE, Array, FigureRange, figures, ratio

QUANTILES = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}
Cell = dict[str, Any]
HIDDEN: Cell = {"hidden": True}


def with_all(by_group: Array, axis: int = -1) -> Array:
    return np.concatenate([by_group.sum(axis=axis, keepdims=True), by_group], axis=axis)


def hidden_columns(patients: Array, min_group: int) -> NDArray[np.bool_]:
    """From the patients of each group. One that has none has nothing to hide."""
    return np.array([small(patients.sum(), min_group), *hidden(patients, min_group)])


def suppressed(counts: Array, columns: NDArray[np.bool_], min_group: int) -> NDArray[np.bool_]:
    """Which counts to hide: the small ones, whole `columns`, and any that would give one by subtraction.

    Each column adds up to a known number of patients, and each row's groups add up to its first column.
    """
    counts = counts.round(5)
    hide = small(counts, min_group) | columns
    lines = [*zip(counts, hide, strict=True), *zip(counts.T, hide.T, strict=True)]
    changed = True
    while changed:
        changed = False
        for cells, unseen in lines:
            open_cells = ~unseen & (cells > 0)
            if open_cells.any() and (unseen.sum() == 1 or small(cells[unseen].sum(), min_group)):
                # A row's total comes first, and goes last.
                unseen[len(cells) - 1 - np.where(open_cells, cells, np.inf)[::-1].argmin()] = changed = True
    return hide


def count_cell(count: Array, of: Array, *, noisy: bool) -> Cell:
    """From draws of a count, and of the patients whose share it is."""
    whole = FigureRange(0, np.inf, np.inf)
    return _cell({"patients": (count.round(5), whole), "share": (ratio(count, of), SHARE)}, noisy=noisy)


def number_cell(variable: Variable, observed: Array, sums: Array, squares: Array, *, noisy: bool) -> Cell:
    """From draws of the patients who have a value, and of Σ x and Σ (2x² − 1) for places x from −1 to 1."""
    assert variable.range
    low, high = variable.range
    mean, half = ratio(sums, observed), (high - low) / 2
    variance = ratio((squares + observed) / 2 - sums * mean, observed - 1).clip(min=0)
    named = {
        "mean": (low + (mean + 1) * half, FigureRange(low, high, half)),
        "sd": (np.sqrt(variance) * half, FigureRange(0, 2 * half, half / 2)),
    }
    return _cell(named, noisy=noisy)


def noisy_quantiles(variable: Variable, counts: Array) -> Cell:
    """From draws of a histogram with even bins. A value can lie anywhere in its bin, so intervals take whole bins."""
    assert variable.range
    low, high = variable.range
    below = np.maximum.accumulate(ratio(counts.cumsum(axis=1), counts.sum(axis=1, keepdims=True)), axis=1)
    width, named = (high - low) / counts.shape[1], {}
    for name, share in QUANTILES.items():
        draws = np.where(np.isnan(below[:, 0]), np.nan, low + (below < share).sum(axis=1) * width)
        draws[1::2] += width
        draws[0] = np.interp(share, [0, *below[0]], np.linspace(low, high, counts.shape[1] + 1))
        named[name] = draws, FigureRange(low, high, (high - low) / 2)
    return _cell(named, noisy=True)


def _cell(named: dict[str, tuple[Array, FigureRange]], *, noisy: bool) -> Cell:
    if noisy:
        return figures(named, noisy=True)
    values = {name: None if np.isnan(draws[0]) else float(draws[0]) for name, (draws, _) in named.items()}
    return {**values, "swamped": []}
