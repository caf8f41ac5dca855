"""A 3D ResNet-18 with group norm, beside a linear path for the study's plain features."""

import math
from functools import partial

from torch import Tensor, nn

from confide.data.pretrained.resnet import ResNet18, group_norm
from confide.errors import ConfideError
from confide.learning.networks.tabular import Logistic
from confide.study import Study

# A quarter of the published width: a sixteenth of the weights to send, and to add noise to.
DEFAULT_WIDTH = 16
_VOXELS_AT_ONCE = 2**19
_KERNEL_SPREAD, _OUTPUT_GAIN = 20.0, 6.0


class VolumeResNet(Logistic):
    """`capacity` is not used, as there is nothing to fall back on.

    Heads are much alike, so kernels that move as fast as the output layer only swing everyone's logit to and fro.
    The lead's steps move all weights equally far. But group norm undoes a kernel's scale, so large kernels are
    slow ones. For the same reason the norms have no weights of their own.
    """

    heavy = True

    def __init__(self, study: Study, inputs: int, capacity: float) -> None:
        super().__init__(study, inputs, capacity)
        (width,), self.array_shapes = study.model.hidden or (DEFAULT_WIDTH,), study.array_shapes
        (grid,) = self.array_shapes.values()
        self.resnet = ResNet18(3, 1, width, partial(group_norm, affine=False))
        for kernel in self.resnet.parameters():
            nn.init.normal_(kernel, std=_KERNEL_SPREAD * math.sqrt(width))
        self.output = nn.Linear(self.resnet.features, len(study.heads), bias=False)
        self.block = min(16, max(1, _VOXELS_AT_ONCE // math.prod(grid)))

    @classmethod
    def check(cls, study: Study) -> None:
        if [len(shape) for shape in study.array_shapes.values()] != [3]:
            raise ConfideError(
                'model.kind: `resnet3d` reads one image. Give one feature with kind = "volume".'
            )
        if len(study.model.hidden or ()) > 1:
            raise ConfideError("model.hidden: `resnet3d` has one width, its first stage's. Write [16].")
        if study.training.method != "fedsgd":
            raise ConfideError(
                "training.method: `resnet3d` does not learn from the plain steps of local training. "
                'Use "fedsgd".'
            )

    def forward(self, rows: Tensor, volumes: Tensor) -> Tensor:  # type: ignore[override]
        missing = volumes.isnan()
        features = self.resnet(volumes.masked_fill(missing, 0)[:, None])
        present = (~missing).flatten(1).any(1, keepdim=True)
        features = (features - features.mean(1, keepdim=True)) * (
            _OUTPUT_GAIN / math.sqrt(self.resnet.features)
        )
        return self.linear(rows) + self.output(features * present)  # type: ignore[no-any-return]
