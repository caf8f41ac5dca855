"""Boosted trees by LightGBM, which a site fits for itself to rank codes. They never leave it."""

from typing import Any

from confide.values import Vector

_TREES, LEAF_ROWS = 200, 10
_BOOSTING = {
    "objective": "binary",
    "learning_rate": 0.2,
    "num_leaves": 6,
    "min_data_in_leaf": LEAF_ROWS,
    "lambda_l2": 5,
    "enable_bundle": False,
    "force_row_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbosity": -1,
}


def boosted(inputs: Any, labels: Vector) -> Any:
    """The booster for these sparse rows, or None with nothing to learn from."""
    import lightgbm

    if len(set(labels)) < 2 or not inputs.shape[1]:
        return None
    data = lightgbm.Dataset(inputs, labels, params=_BOOSTING | {"feature_pre_filter": False})
    return lightgbm.train(_BOOSTING, data, _TREES)
