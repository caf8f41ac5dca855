import copy

import numpy as np
import pytest
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from support import cohorts
from torch import nn

from confide.errors import ConfideError
from confide.kernel.clipping.engine import Batch, Engine
from confide.learning.networks.building import build

CLIP = 0.7
MODULES = {
    "logistic": lambda: build(cohorts.study(outcomes=cohorts.TWO_OUTCOMES, model={"kind": "logistic"}), 6, 1),
    "mlp": lambda: build(cohorts.study(outcomes=cohorts.TWO_OUTCOMES, model={"hidden": [16, 8]}), 6, 0.7),
    "convolutions and group norm": lambda: nn.Sequential(
        nn.Linear(6, 120),
        nn.Unflatten(1, (2, 3, 4, 5)),
        nn.Conv3d(2, 4, (2, 3, 3), stride=(1, 2, 1), padding=1, bias=False),
        nn.GroupNorm(2, 4),
        nn.Flatten(2, 3),
        nn.Conv2d(4, 6, (3, 2), stride=(2, 1), padding=(1, 0), groups=2),
        nn.Flatten(2),
        nn.Conv1d(6, 2, 3, padding="same", dilation=2),
        nn.Conv1d(2, 2, 16),
        nn.Flatten(),
    ),
    "layers with no rule": lambda: nn.Sequential(
        nn.Unflatten(1, (2, 3)),
        nn.Conv1d(2, 4, 2),
        nn.Linear(2, 3),
        nn.Flatten(),
        nn.LayerNorm(12),
        nn.Linear(12, 2),
    ),
}


def batch_of(rows):
    torch.manual_seed(0)
    inputs = torch.randn(rows, 6) * torch.rand(rows, 1) * 3
    targets, weights = (torch.rand(rows, 2) < 0.3).float(), torch.rand(rows, 2).round()
    return Batch([inputs.numpy()], targets.numpy(), weights.numpy(), np.full(rows, CLIP))


def engine_for(module, **options):
    return Engine(module, lambda: [torch.randn(6)], block=256, **options)


def by_opacus(module, batch):
    wrapped = GradSampleModule(copy.deepcopy(module), loss_reduction="sum")
    optimizer = DPOptimizer(
        torch.optim.SGD(wrapped.parameters(), lr=0),
        noise_multiplier=0,
        max_grad_norm=CLIP,
        expected_batch_size=None,
        loss_reduction="sum",
    )
    loss = nn.BCEWithLogitsLoss(weight=torch.tensor(batch.weights), reduction="sum")
    loss(wrapped(torch.tensor(batch.inputs[0])), torch.tensor(batch.targets)).backward()
    optimizer.clip_and_accumulate()
    return torch.cat([parameter.summed_grad.flatten() for parameter in wrapped.parameters()]).double()


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("opacus", [False, True])
@pytest.mark.parametrize("rows", [1, 64, 5000])
@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
def test_clipped_sums_equal_opacus(make, rows, opacus):
    batch, module = batch_of(rows), make()
    expected = by_opacus(module, batch)
    found = torch.tensor(engine_for(module, opacus=opacus).clipped_sum(batch))
    assert (found - expected).norm() <= 1e-5 * expected.norm()


@pytest.mark.parametrize("spoiler", [float("nan"), float("inf"), 1e30])
@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
def test_a_row_that_is_not_finite_spoils_nothing(make, spoiler):
    batch, engine = batch_of(20), engine_for(make())
    without = engine.clipped_sum(batch, np.arange(1, 20))
    batch.inputs[0][0, 0] = spoiler
    assert np.linalg.norm(engine.clipped_sum(batch) - without) <= CLIP * 1.0001


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(3, 2)

    def forward(self, rows):
        return self.words((rows[:, 0] > 0).long()) + 0


@pytest.mark.parametrize("make", [*MODULES.values(), Bag], ids=[*MODULES, "embedding"])
def test_a_row_moves_a_long_sum_by_its_own_gradient_and_no_more(make):
    """Two kinds of row in a random order all pull one way, so that rounding errors would add up."""
    rows, two = 20_000, batch_of(2)
    inputs = two.inputs[0][np.random.default_rng(0).integers(2, size=rows)]
    batch = Batch([inputs], np.ones((rows, 2)), np.ones((rows, 2)), np.full(rows, 1e-3))
    engine = engine_for(make())
    moved = engine.clipped_sum(batch) - engine.clipped_sum(batch, np.arange(1, rows))
    assert np.linalg.norm(moved - engine.clipped_sum(batch, np.arange(1))) < 1e-7 * 1e-3
    assert np.linalg.norm(moved) == pytest.approx(1e-3, rel=1e-5)


def test_no_rows_sum_to_zero():
    assert not engine_for(MODULES["mlp"]()).clipped_sum(batch_of(0)).any()


def test_batch_norm_is_refused():
    with pytest.raises(ConfideError, match="BatchNorm"):
        engine_for(nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)))


def test_a_layer_that_is_used_twice_is_refused():
    layer = nn.Linear(6, 6)
    with pytest.raises(ConfideError, match="exactly once"):
        engine_for(nn.Sequential(layer, layer, nn.Linear(6, 2))).clipped_sum(batch_of(4))


def test_models_whose_gradients_would_come_out_wrong_are_refused():
    first, second = nn.Linear(6, 6), nn.Linear(6, 6)
    with pytest.raises(ConfideError, match="in place"):
        engine_for(nn.Sequential(first, second, nn.ReLU(inplace=True), nn.Linear(6, 2)))
    second.weight = first.weight
    with pytest.raises(ConfideError, match="share weights"):
        engine_for(nn.Sequential(first, second, nn.Linear(6, 2)))
