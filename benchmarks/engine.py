"""CPU milliseconds for one epoch of DP-SGD on 10,000 synthetic rows, with one thread.

python benchmarks/engine.py [mlp] [bigru] [multitask]

Confide's figure is a whole `LocalTraining` answer, with its secure noise and sampling. The others train the same model
with Opacus's or torch's own GRU. Opacus runs as documented, from its DataLoader. Its ghost clipping, a bare Opacus
and the run without privacy take their Poisson batches straight from tensors, which is quicker.
"""

import sys
import time
import warnings
from collections.abc import Callable

import numpy as np
import torch
from measuring import example, header, show
from opacus import GradSampleModule
from opacus.data_loader import DPDataLoader
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from opacus.layers import DPGRU
from opacus.optimizers import DPOptimizer, DPOptimizerFastGradientClipping
from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from confide.data.encoding import Encoding
from confide.data.synthetic import synthetic_records
from confide.kernel.patients.parts import Part
from confide.kernel.query import Terms
from confide.kernel.randomness import Randomness
from confide.learning.federating.local_training import LocalTraining
from confide.learning.networks.building import build
from confide.learning.predictor import Predictor
from confide.learning.preprocessing.balance import Balance
from confide.learning.preprocessing.transform import Transform
from confide.study import Study, parse_study

ROWS, REPEATS, STEP = 10_000, 5, 1e-3
SENSING = example("sensing")
ONE_OUTCOME = {"y": {"column": "y", "cutoff": 1}}
NUMBERS = {f"x{index}": {"range": [0, 1]} for index in range(27)}
STUDIES = {
    "mlp": {"name": "mlp", "features": NUMBERS, "outcomes": ONE_OUTCOME, "model": {"hidden": [64, 32]}},
    "bigru": SENSING
    | {"windows": {"features": NUMBERS}, "outcomes": ONE_OUTCOME, "model": {"kind": "birnn", "hidden": [32]}},
    "multitask": SENSING,
}


class TheirGRU(nn.Module):
    def __init__(self, ours: nn.Module, kind: type) -> None:
        super().__init__()
        self.gru = kind(ours.input_weight.shape[2], ours.width, batch_first=True, bidirectional=True)
        self.width = ours.width

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:
        return self.gru(steps)[1]

    def last(self, states: Tensor) -> Tensor:
        return torch.cat(states.unbind(), 1)


class RowLosses(nn.Module):
    """Ghost clipping needs one loss a row, and sets `reduction` itself."""

    reduction = "sum"

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)
        return losses if self.reduction == "none" else losses.sum()


def first_predictor(study: Study) -> Predictor:
    width, heads = Encoding(study).width, len(study.heads)
    return Predictor(
        transform=Transform(centre=np.zeros(width), scale=np.ones(width), limit=3),
        capacity=1,
        weights=nn.utils.parameters_to_vector(build(study, width, 1).parameters()).detach().numpy(),
        slope=np.ones(heads),
        offset=np.zeros(heads),
    )


def ours(study: Study, part: Part, batches: int) -> Callable[[], object]:
    query = LocalTraining(predictor=first_predictor(study), balance=Balance(), clip=1, step_size=STEP)
    return lambda: query.answer(part, Terms(study, 1.0, 1, batches), Randomness())


def under_opacus(module: nn.Module, way: str) -> tuple[nn.Module, torch.optim.Optimizer, nn.Module]:
    loss = RowLosses()
    optimizer = torch.optim.SGD(module.parameters(), STEP)
    noise = {"noise_multiplier": 1, "max_grad_norm": 1, "expected_batch_size": None, "loss_reduction": "sum"}
    if way in ("loader", "hooks"):
        module, optimizer = GradSampleModule(module, loss_reduction="sum"), DPOptimizer(optimizer, **noise)
    elif way == "ghost":
        module = GradSampleModuleFastGradientClipping(module, loss_reduction="sum", max_grad_norm=1)
        optimizer = DPOptimizerFastGradientClipping(optimizer, **noise)
        loss = DPLossFastGradientClipping(module, optimizer, loss, "sum")
    return module, optimizer, loss


def theirs(study: Study, part: Part, batches: int, way: str) -> Callable[[], None]:
    module = build(study, Encoding(study).width, 1)
    for trunk in getattr(module, "trunks", ()):
        trunk.recurrent = TheirGRU(trunk.recurrent, nn.GRU if way == "plain" else DPGRU)
    module, optimizer, loss = under_opacus(module, way)
    columns = (
        part.targets,
        Encoding(study).encode(part.features),
        *(stack[:] for stack in part.arrays.values()),
    )
    data = TensorDataset(*(torch.tensor(column).float().contiguous() for column in columns))

    def epoch() -> None:
        direct = (data[(torch.rand(ROWS) < 1 / batches).nonzero()[:, 0]] for _ in range(batches))
        for targets, *inputs in DPDataLoader(data, sample_rate=1 / batches) if way == "loader" else direct:
            optimizer.zero_grad()
            loss(module(*inputs), targets).backward()
            optimizer.step()

    return epoch


def milliseconds(epoch: Callable[[], object]) -> float:
    start = time.process_time()
    epoch()
    return 1000 * (time.process_time() - start)


def main(names: list[str]) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    header("Model", "Batch", "Confide", "Opacus", "Bare Opacus", "Ghost clipping", "No privacy")
    for name in names or STUDIES:
        for batch in (16, 64, 512, ROWS) if name == "mlp" else (64, 512):
            training = {"method": "fedavg", "batch_size": batch}
            study = parse_study(STUDIES[name] | {"privacy": {"epsilon": 1}, "training": training})
            records, batches = synthetic_records(study, ROWS, 0.3, 0), round(ROWS / batch)
            part = Part(study, records.features, records.targets, np.arange(ROWS), arrays=records.arrays)
            epochs = [ours(study, part, batches)]
            epochs += [theirs(study, part, batches, way) for way in ("loader", "hooks", "ghost", "plain")]
            times = np.min([[milliseconds(epoch) for epoch in epochs] for _ in range(REPEATS)], axis=0)
            cells = [f"{times[0]:.0f}", *(f"{time:.0f} ({time / times[0]:.2f}×)" for time in times[1:])]
            show(name, batch, *cells)


if __name__ == "__main__":
    main(sys.argv[1:])
