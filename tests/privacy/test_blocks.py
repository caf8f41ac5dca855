"""No row's result depends on where it stands or on how many others there are, not even in the last bit."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import cohorts
from support.bounds import hostile_predictor
from torch import nn

from confide.kernel.clipping.blocks import Forward
from confide.kernel.patients.parts import Part
from confide.kernel.randomness import Randomness
from confide.learning.federating.gradient import Gradient
from confide.learning.preprocessing.balance import Balance
from confide.learning.preprocessing.transform import Transform


def wide_study(features, heads, hidden):
    return cohorts.study(
        features={f"x{index}": {"range": [0, 1]} for index in range(features)},
        outcomes={f"y{index}": {"column": f"y{index}", "cutoff": 1} for index in range(heads)},
        model={"hidden": hidden},
    )


@pytest.mark.parametrize("shape", [(1, 1, [1]), (20, 1, [32]), (19, 3, [37, 5]), (50, 9, [7, 64])], ids=str)
def test_removing_the_first_patient_leaves_the_others_logits_identical(shape):
    study, random = wide_study(*shape), np.random.default_rng(0)
    for rows in (2, 17, *range(1020, 1032), 2300):
        predictor, features = hostile_predictor(study, random), random.random((rows, shape[0]))
        everyone, others = (
            predictor.logits(study, predictor.transform.apply(study, each))
            for each in (features, features[1:])
        )
        assert np.array_equal(everyone[1:], others)


@pytest.mark.parametrize("patients", range(1195, 1207))
def test_weights_that_cancel_cannot_magnify_the_rounding(patients):
    """Each row's inputs are nothing but rounding error, blown up until its gradient is clipped."""
    study, random = wide_study(20, 1, [32]), np.random.default_rng(patients)
    predictor = hostile_predictor(study, random)
    basis = random.uniform(-1e5, 1e5, (40, 40))
    transform = predictor.transform.but(
        centre=np.full(40, -9.0), scale=np.full(40, 1e5), limit=77.7, basis=basis - basis.mean(axis=0)
    )
    predictor = predictor.but(
        transform=transform, capacity=1.0, weights=random.normal(size=len(predictor.weights))
    )
    query = Gradient(predictor=predictor, balance=Balance(), clip=1.0)
    part = Part(
        study, random.random((patients, 20)), random.random((patients, 1)).round(), np.arange(patients)
    )
    others = replace(part, features=part.features[1:], targets=part.targets[1:], patient=part.patient[:-1])
    assert np.linalg.norm(query.total(part, Randomness()) - query.total(others, Randomness())) <= 1.001


def test_a_computer_that_rounds_by_position_gets_one_row_at_a_time():
    class Uneven(nn.Linear):
        def forward(self, rows):
            return super().forward(rows) * (1 + 1e-6 * (torch.arange(len(rows)) % 2))[:, None]

    forward = Forward(Uneven(3, 2), lambda: [torch.randn(3)], 64)
    assert len(np.unique(forward(np.ones((5, 3), np.float32)), axis=0)) == 1


@pytest.mark.parametrize("seed", range(5))
def test_the_rounding_of_a_large_sum_stays_inside_the_bound(seed):
    """All rows are clipped and pull nearly one way, so the sums are as large as they can be."""
    study, random, patients = wide_study(3, 1, [2]), np.random.default_rng(seed), 200_000
    predictor = hostile_predictor(study, random)
    unchanged = Transform(centre=np.zeros(6), scale=np.ones(6), limit=2.0)
    predictor = predictor.but(transform=unchanged, weights=0 * predictor.weights)
    query = Gradient(predictor=predictor, balance=Balance(), clip=1e-3)
    part = Part(study, random.uniform(0.5, 1, (patients, 3)), np.ones((patients, 1)), np.arange(patients))
    everyone, others = (query.total(each, Randomness()) for each in (part, part.take(np.arange(1, patients))))
    assert 0.98e-3 < np.linalg.norm(everyone - others) <= 1e-3


def test_the_folds_models_are_not_repeated_nested_or_endless():
    study = cohorts.study(cross_validation={"folds": 2})
    one = hostile_predictor(study, np.random.default_rng(0))
    both = one.but(folds=(0, 1), by_fold=(one, one))
    both.check(study)
    for folds, each in ((0, 0), one), (tuple(range(2001)), one), ((0,), both):
        with pytest.raises(ValueError, match="folds"):
            one.but(folds=folds, by_fold=(each,) * len(folds)).check(study)


def test_the_callers_threads_make_no_row_round_by_its_position():
    """Three threads would divide 1,024 rows so that a few at the end of each share go through scalar code."""
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        for width in (67, 100, 131):
            torch.manual_seed(1)
            forward = Forward(
                nn.Sequential(nn.Linear(8, width), nn.Sigmoid()), lambda: [torch.randn(8)], 1024
            )
            for row in np.random.default_rng(0).normal(size=(100, 8)).astype(np.float32):
                outputs = forward(np.tile(row, (1024, 1)))
                assert (outputs == outputs[0]).all()
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
