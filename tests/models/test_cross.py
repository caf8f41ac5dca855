"""The Deep & Cross Network."""

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from support import bounds, cohorts

from confide.analyses.direct import fit_directly
from confide.analyses.result import Result
from confide.kernel.clipping.blocks import Forward
from confide.kernel.randomness import Randomness
from confide.learning.federating.gradient import Gradient
from confide.learning.networks.building import build
from confide.learning.networks.cross.network import Cross
from confide.learning.preprocessing.balance import Balance

DCN = {"kind": "dcn"}


def test_a_cross_layer_gives_the_check_value():
    layer, first = Cross(2), torch.tensor([[1.0, 2.0]])
    layer.w.weight.data.fill_(1)
    assert layer(first, first).tolist() == [[4, 8]]
    layer.b.weight.data.fill_(0.5)
    assert layer(first, torch.tensor([[1.0, 0.0]])).tolist() == [[2.5, 2.5]]


def test_rows_go_through_in_blocks():
    module = build(cohorts.study(model=DCN), 207, 1.0)
    assert Forward(module, module.example, module.block)._blocks.size > 1


def test_clipped_gradients_equal_those_from_opacus():
    totals = []
    for engine in ("fast", "opacus"):
        study, random = cohorts.study(model=DCN, training={"engine": engine}), np.random.default_rng(0)
        drawn = bounds.hostile_predictor(study, random)
        predictor = drawn.but(
            transform=drawn.transform.but(scale=np.ones(7), limit=2.0, basis=None),
            capacity=1.0,
            weights=random.normal(0, 0.3, len(drawn.weights)),
        )
        query = Gradient(predictor=predictor, balance=Balance(), clip=0.5)
        totals.append(query.total(cohorts.parts(study, cohorts.cohort(60))["train"], Randomness(bytes(32))))
    assert totals[0] == pytest.approx(totals[1], abs=1e-5) and np.abs(totals[0][-20:]).max() > 1e-3


@settings(max_examples=30, derandomize=True, deadline=None)
@given(bounds.SEEDS)
def test_one_patient_moves_the_gradient_by_at_most_the_clip(seed):
    study, random = cohorts.study(model=DCN), np.random.default_rng(seed)
    query = Gradient(predictor=bounds.hostile_predictor(study, random), balance=Balance(), clip=1.0)
    assert bounds.moved(query, bounds.hostile_part(study, random)) <= 1 + 1e-4


def test_the_cross_layers_learn_a_product_that_one_hidden_unit_cannot():
    random = np.random.default_rng(0)
    x = random.normal(size=(10_000, 8)).clip(-4, 4)
    ill = (random.random(len(x)) < expit(2 * x[:, 0] * x[:, 1])).astype(int)
    people = pl.DataFrame(x).with_columns(id=pl.int_range(len(x)), ill=ill)
    aucs = {}
    for kind in ("mlp", "dcn"):
        study = cohorts.study(
            features={name: {"range": [-4, 4]} for name in people.columns[:8]},
            model={"kind": kind, "hidden": [1]},
            privacy={"epsilon": 8.0},
        )
        result = Result(study, fit_directly([cohorts.parts(study, people[:8000])], 0), {})
        aucs[kind] = roc_auc_score(ill[8000:], result.predict(people[8000:])["ill"])
    assert aucs["dcn"] > max(0.78, aucs["mlp"] + 0.05)
