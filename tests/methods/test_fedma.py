"""Matching units, in dense layers and in a small convolutional model that the tests install."""

import math

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from sklearn.metrics import roc_auc_score
from support import cohorts
from support.bounds import SEEDS
from torch import nn

import confide
from confide.analyses.direct import directly
from confide.federation.steps import drive
from confide.learning import fitting
from confide.learning.federating import fedma
from confide.learning.federating.matching import GAMMA, gains, match
from confide.learning.networks.building import build
from confide.learning.networks.learner import NetworkLearner
from confide.learning.networks.tabular.network import Logistic
from confide.study.model import MODELS


class Convolutional(Logistic):
    """Two convolutions along the row, then a dense layer on their flattened channels."""

    block = 32

    def __init__(self, study, inputs, capacity):
        super().__init__(study, inputs, capacity)
        self.first, self.second = nn.Conv1d(1, 6, 3), nn.Conv1d(6, 4, 2)
        self.dense, self.output = nn.Linear(4 * (inputs - 3), 5), nn.Linear(5, len(study.heads))

    def chain(self):
        return [self.first, self.second, self.dense, self.output]

    def forward(self, rows):
        channels = self.second(self.first(rows[:, None]).relu()).relu()
        return super().forward(rows) + self.output(self.dense(channels.flatten(1)).relu())


class ConvolutionalLearner(NetworkLearner):
    module = Convolutional


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    monkeypatch.setitem(MODELS, "convolutional", ConvolutionalLearner)


def test_the_gains_are_those_of_the_formula():
    """w = (1, 2) among 4 sites, with p = 2 and p₀ = 1, against a unit that holds (1, 0) and (0, 1), and two new."""
    sums, held = np.array([[1.0, 1], [0, 0], [0, 0]]), np.array([2, 0, 0])
    joining = (4**2 + 6**2) / 7 - (2**2 + 2**2) / 5 + math.log(2 / 2)
    new = (2**2 + 4**2) / 3 + 2 * math.log(GAMMA / 4)
    assert gains(np.array([[1.0, 2]]), sums, held, 4, 2, 1)[0] == pytest.approx(
        [joining, new, new - 2 * math.log(2)]
    )


@given(seed=SEEDS)
def test_a_permuted_copy_is_matched_back(seed):
    random = np.random.default_rng(seed)
    units, order = random.normal(size=(8, 20)), random.permutation(8)
    matched, (own, copied) = match([units, units[order]], 16, sharpness=10)
    assert list(copied) == list(own[order])
    assert matched[own] == pytest.approx(units * 20 / 21) and matched.any(axis=1).sum() == 8


@pytest.mark.parametrize(("limit", "width"), [(12, 8), (6, 6), (4, 4)])
def test_unlike_units_widen_the_layer_up_to_its_limit(limit, width):
    matched, _ = match([np.eye(8)[:4], np.eye(8)[4:]], limit, sharpness=10)
    assert matched.any(axis=1).sum() == width


@pytest.mark.parametrize("model", [{"hidden": [6, 5]}, {"kind": "convolutional"}], ids=str)
def test_merging_a_model_with_its_shuffled_copy_keeps_what_it_computes(model, monkeypatch):
    monkeypatch.setattr(fedma, "SHARPNESS", 1e9)
    study, rows = cohorts.study(model=model), torch.randn(20, 7, generator=torch.Generator().manual_seed(0))
    original, shuffled = build(study, 7, 1.0), build(study, 7, 1.0)
    for layer, after in zip(shuffled.chain(), shuffled.chain()[1:], strict=False):
        order = torch.arange(len(layer.weight)).roll(2)
        layer.weight.data, layer.bias.data = layer.weight[order], layer.bias[order]
        after.weight.data = after.weight.view(len(after.weight), len(order), -1)[:, order].view_as(
            after.weight
        )
    models = {
        name: nn.utils.parameters_to_vector(module.parameters()).detach().double().numpy()
        for name, module in (("original", original), ("shuffled", shuffled))
    }

    def mean_model():
        nn.utils.vector_to_parameters(torch.tensor(sum(models.values()) / 2).float(), shuffled.parameters())
        return shuffled(rows)

    assert not torch.allclose(mean_model(), original(rows), atol=1e-3)
    for layer in fedma.hidden_layers(original):
        fedma.merge(layer, models, dict.fromkeys(models, np.arange(len(layer.incoming))))
    assert torch.allclose(mean_model(), original(rows), atol=1e-6)


def test_matched_layers_and_unused_units_stay_put_at_the_sites_despite_the_noise():
    study = cohorts.study(model={"kind": "convolutional"}, training={"method": "fedma", "rounds": 1})
    plan, answer = directly([cohorts.parts(study, table) for table in cohorts.sites(2, 300)], seed=0)
    changes = []

    def watched(ask):
        total = answer(ask)
        changes.extend([total.values] * (ask.phase == "training" and ask.site == "0"))
        return total

    predictor, _ = drive(fitting.fit(plan), watched)
    layers = fedma.hidden_layers(predictor.module(study))
    moving = [[int(change[layer.incoming].any(axis=1).sum()) for layer in layers] for change in changes]
    assert moving == [[3, 2, 3], [0, 2, 3], [0, 0, 3], [0, 0, 0]]
    assert len(changes) == plan.schedule.phases["training"].releases


def test_matched_hidden_layers_learn_what_a_line_cannot():
    def crossed(table):
        return table.with_columns(ill=((pl.col("age") > 54) ^ (pl.col("sleep").fill_null(7) > 7)).cast(int))

    study = cohorts.study(training={"method": "fedma"}, privacy=cohorts.EXACT)
    new = crossed(cohorts.cohort(2000, seed=99))
    result = confide.simulate(study, list(map(crossed, cohorts.sites(3, 2500))), seed=1)
    assert roc_auc_score(new["ill"], result.predict(new)["ill"]) > 0.9
    assert len(result.metrics["rounds"]) == fedma.DEFAULT_ROUNDS
