"""Figures of several yes-or-no outcomes at once: their means, and results by pattern of labels."""

import numpy as np

from confide.federation.disclosure import hidden_patterns
from confide.federation.intervals import (
    SHARE,
    Array,
    Figures,
    figures,
    generator,
    joined,
    ratio,
    resampled,
    standard_errors,
)


def mean_figures(outcomes: list[Figures]) -> Figures:
    """The mean AUC, and the mean F1 at the threshold nearest 50% that every outcome has."""
    by_threshold = [{row["threshold"]: row for row in outcome.get("thresholds", ())} for outcome in outcomes]
    common = set.intersection(*map(set, by_threshold))
    threshold = min(sorted(common), key=lambda value: abs(value - 0.5), default=None)
    decisions = [rows.get(threshold, {}) for rows in by_threshold]
    return joined(_mean(outcomes, "auc"), _mean(decisions, "f1"), {"threshold": threshold})


def _mean(records: list[Figures], name: str) -> Figures:
    """The mean of the intervals' ends is wide enough however the outcomes go together."""
    if any(record.get(name) is None for record in records):
        return {name: None, f"{name}_interval": None}
    found = {
        key: np.mean([record[key] for record in records], 0).tolist() for key in (name, f"{name}_interval")
    }
    return found | {"swamped": [name] * any(name in record["swamped"] for record in records)}


def pattern_figures(
    names: list[str], counts: Array, patients: Array | None, noise: float, min_group: int
) -> list[Figures]:
    """For each observed pattern: its share, and how often the model is right on all outcomes and on each."""
    random, patterns, noisy = generator(), np.arange(len(counts)), noise > 0
    rows = counts.sum(axis=1).clip(min=1e-9)
    # Each patient counts once toward an interval's width, however many forms they filled in.
    per_patient = np.ones(len(rows)) if patients is None else rows / patients.clip(min=1)
    draws = resampled(counts / per_patient[:, None], 1 / len(counts), random) * per_patient[:, None]
    draws += noise * standard_errors(counts.size, random).reshape(draws.shape)
    unshown = np.zeros(len(rows), bool) if patients is None else hidden_patterns(patients, min_group)
    table = []
    for pattern, cells in zip(patterns, draws.swapaxes(0, 1), strict=True):
        row: Figures = {"positive": [name for bit, name in enumerate(names) if pattern >> bit & 1]}
        total, wrong = cells.sum(axis=1), pattern ^ patterns
        named = {"share": ratio(total, draws.sum(axis=(1, 2))), "right": ratio(cells[:, pattern], total)}
        row |= figures({name: (values, SHARE) for name, values in named.items()}, noisy=noisy)
        row["outcomes"] = {
            name: figures({"right": (ratio(cells @ (~wrong >> bit & 1), total), SHARE)}, noisy=noisy)
            for bit, name in enumerate(names)
        }
        table.append({"positive": row["positive"], "hidden": True} if unshown[pattern] else row)
    return table
