"""Yardsticks for a simulation: the same study on pooled records, and at each site alone, without privacy.

They read the records directly, so they stand outside the guarantee, and no real run can have them.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from confide.analyses.direct import fit_directly
from confide.analyses.result import Result
from confide.api.studies import without_privacy
from confide.kernel.patients.parts import PARTS, pooled, split
from confide.kernel.patients.records import Records
from confide.learning.metrics.ranking import auc
from confide.learning.predictor import Predictor
from confide.study import Head
from confide.values import Vector


def comparison(result: Result, sites: Mapping[str, Records], split_key: bytes, seed: int) -> dict[str, Any]:
    """By head, each model's AUC (for a score, its RMSE) on the test patients of all sites together."""
    study = without_privacy(result.study)
    by_site = {name: split(study, records, split_key) for name, records in sites.items()}
    together = {part: pooled([parts[part] for parts in by_site.values()]) for part in PARTS}
    test = together["test"]

    def scores(predictor: Predictor) -> list[float | None]:
        predicted = predictor.probabilities(study, test.features, *test.arrays.values())
        return [_score(*columns) for columns in zip(study.heads, test.targets.T, predicted.T, strict=True)]

    federated, ceiling = scores(result.model), scores(fit_directly([together], seed))
    alone = {
        name: scores(fit_directly([parts], seed))
        for name, parts in by_site.items()
        if parts["train"].patients
    }
    return {
        head.name: {
            "measure": head.headline,
            "federated": federated[index],
            "pooled": ceiling[index],
            "sites": {name: alone[name][index] if name in alone else None for name in sites},
        }
        for index, head in enumerate(study.heads)
    }


def _score(head: Head, targets: Vector, predicted: Vector) -> float | None:
    observed = ~np.isnan(targets)
    if head.continuous and observed.any():
        return math.sqrt(np.mean((targets - predicted)[observed] ** 2)) * head.width
    return auc(targets[observed], predicted[observed])
