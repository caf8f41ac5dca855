import numpy as np
import pytest
from sklearn.metrics import accuracy_score
from support import cohorts
from support.bounds import hostile_predictor

from confide.kernel.patients.parts import Part
from confide.kernel.randomness import Randomness
from confide.learning.evaluation.agreement import Patterns
from confide.learning.evaluation.evaluating import pattern_counts
from confide.learning.metrics.together import mean_figures, pattern_figures


def test_patterns_agree_with_scikit_learn_and_hide_small_groups():
    study = cohorts.study(
        features={"x": {"range": [0, 1]}},
        outcomes={name: {"column": name, "cutoff": 1} for name in "ab"},
        model={"kind": "logistic"},
        privacy={"epsilon": float("inf")},
    )
    random = np.random.default_rng(0)
    # The last pattern has 40 rows, but of 4 patients.
    targets = np.repeat([[0.0, 0], [1, 0], [0, 1], [1, 1]], [200, 100, 60, 40], axis=0)
    part = Part(study, random.random((400, 1)), targets, np.arange(400) // np.repeat([1, 10], [360, 40]))
    part.patient[360:] += 324
    predictor = hostile_predictor(study, random)
    transform = predictor.transform.but(centre=np.zeros(2), scale=np.ones(2), limit=2.0, basis=None)
    predictor = predictor.but(
        transform=transform, weights=np.array([2, 0, -2, 0, 1, 0.5]), slope=np.ones(2), offset=np.zeros(2)
    )
    values = Patterns(predictor=predictor).total(part, Randomness())
    _, only_a, _, both = pattern_figures(["a", "b"], *pattern_counts(study, values), 0, min_group=4)
    observed, flagged = targets[200:300], predictor.probabilities(study, part.features)[200:300] >= 0.5
    assert (only_a["positive"], only_a["share"]) == (["a"], 0.25)
    assert only_a["right"] == pytest.approx(accuracy_score(observed, flagged))
    for name, column in zip("ab", range(2), strict=True):
        expected = accuracy_score(observed[:, column], flagged[:, column])
        assert only_a["outcomes"][name]["right"] == pytest.approx(expected)
    assert both["share"] == 0.1
    # With the two prevalences, any one share would give the others.
    for row in pattern_figures(["a", "b"], *pattern_counts(study, values), 0, min_group=5):
        assert row == {"positive": row["positive"], "hidden": True}


def test_the_mean_f1_takes_one_threshold_for_all_outcomes():
    def outcome(auc, f1s):
        rows = [{"threshold": t, "f1": f1, "f1_interval": [0, 1], "swamped": []} for t, f1 in f1s.items()]
        return {"auc": auc, "auc_interval": [auc - 0.1, auc + 0.1], "swamped": [], "thresholds": rows}

    mean = mean_figures([outcome(0.6, {0.2: 0.1, 0.4: 0.3, 0.5: 0.9}), outcome(0.8, {0.2: 0.1, 0.4: 0.5})])
    assert (mean["auc"], mean["f1"], mean["threshold"]) == pytest.approx((0.7, 0.4, 0.4))
    assert mean_figures([outcome(0.6, {}), {"hidden": True}])["auc"] is None
