"""What training needs from a model."""

import torch
from torch import Tensor, nn

from confide.learning.preprocessing.transform import Transform
from confide.study import Study

MAX_WEIGHTS = 10_000_000


class Model(nn.Module):
    """Built from the study and the width of a preprocessed row.

    `linear` is the layer whose bias is each head's intercept. `capacity`, from 0 to 1, says how much
    the budget lets the rest of the model count. After the rows, `forward` takes each of the records' arrays,
    for which `array_shapes` gives one row's shape. It must equal the study's, and NaN in an array means missing.
    In training, a model with dropout then takes `draws` uniform numbers a row: see `learning/networks/dropout.py`.
    """

    linear: nn.Linear
    # How many rows go through at once. A model with large inputs takes fewer.
    block = 1024
    # Whether it is worth moving to a GPU.
    heavy = False
    # The least that the loss is taken to curve in a logit, which sets the longest step.
    curvature = 0.02
    # Scales the lead's steps off the linear path. A step moves every weight alike, so wide layers need less.
    pace = 1.0
    # The most that a site's own steps take by default. The rate that suits a linear path kills a deep one's units.
    local_rate = float("inf")
    draws = 0
    # What `training.personal = "last"` means, of the layers that the model has.
    last_layers: tuple[str, ...] = ("linear", "output")
    # Keys of `[model]` that are refused for a model that does not list them too.
    own_keys: tuple[str, ...] = ()

    def __init__(self, study: Study, inputs: int, capacity: float) -> None:
        super().__init__()
        self.inputs, self.capacity = inputs, capacity
        self.array_shapes: dict[str, tuple[int, ...]] = {}

    def adopt(self, transform: Transform) -> None:
        """Take what the model needs from the preprocessing, to scale its arrays. Change tensors in place."""

    def tied(self) -> list[list[nn.Parameter]]:
        """Copies of some layers, whose weights training draws toward their mean."""
        return []

    def example(self) -> list[Tensor]:
        """One random row of each argument of `forward`."""
        return [torch.randn(shape) for shape in ((self.inputs,), *self.array_shapes.values())]

    def training_example(self) -> list[Tensor]:
        return [*self.example(), torch.rand(self.draws)] if self.draws else self.example()

    def chain(self) -> list[nn.Module]:
        """Dense or convolutional layers in a row, each feeding only the next, if the model has such a path.

        FedMA reorders their units, and takes a unit whose weights are 0 for absent.
        """
        return []

    @classmethod
    def check(cls, study: Study) -> None:
        """Raise ConfideError for settings that this model cannot use."""
