"""Figures that are shares of patients: agreement of bands, and the influence of each feature."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from confide.federation.intervals import (
    SHARE,
    Array,
    FigureRange,
    figures,
    generator,
    jitter,
    ratio,
    resampled,
    standard_errors,
)


def band_figures(
    starts: list[float], counted: list[Array], unshown: NDArray[np.bool_], noise: float
) -> dict[str, Any]:
    """From the patients in each observed and each predicted band, and those whose is right, one off, or further."""
    random, (*sides, distance) = generator(), counted

    def shares(counts: Array) -> Array:
        draws = resampled(counts, 0.5, random) + jitter(np.eye(len(counts)) * noise**2, random)
        return ratio(draws, draws.sum(axis=1, keepdims=True)).T

    right, near, _ = shares(distance)
    rows: list[dict[str, Any]] = [{"from": start} for start in (None, *starts)]
    for name, counts, hide in zip(("observed", "predicted"), sides, unshown, strict=True):
        for row, draws, small in zip(rows, shares(counts), hide, strict=True):
            row[name] = {"hidden": True} if small else figures({"share": (draws, SHARE)}, noisy=noise > 0)
    named = {"band_accuracy": (right, SHARE), "within_one_band": (right + near, SHARE)}
    return figures(named, noisy=noise > 0) | {"bands": rows}


def influence_figures(
    names: list[str], count: float, sums: Array, squares: Array | None, noise: float, count_noise: float
) -> list[dict[str, Any]]:
    """Most influential first. Under DP the spread is taken as half the most that a mean in [0, 1] allows."""
    random, patients = generator(), max(count, 1)
    means = (sums / patients).clip(0, 1)
    variances = means * (1 - means) / 2 if squares is None else (squares / patients - means**2).clip(min=0)
    errors = standard_errors(1 + len(names), random)
    draws = ratio(
        sums + errors[:, 1:] * np.sqrt(variances * patients + noise**2), count + errors[:, :1] * count_noise
    )
    rows = [
        {"feature": name}
        | figures({"influence": (column, FigureRange(0, 1, max(0.4, column[0])))}, noisy=noise > 0)
        for name, column in zip(names, draws.T, strict=True)
    ]
    return sorted(rows, key=lambda row: -row["influence"])
