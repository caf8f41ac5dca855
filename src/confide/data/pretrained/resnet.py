"""ResNet-18 (He et al. 2015) for images and for volumes, up to its pooled features.

Layers have the names that timm and torchvision give them, so their weights load as they are, less `fc`.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

Norm = Callable[[int], nn.Module]
_CONVOLUTIONS = {2: nn.Conv2d, 3: nn.Conv3d}
_POOLS = {2: functional.max_pool2d, 3: functional.max_pool3d}
_CHANNELS_IN_A_GROUP = 4


class FrozenBatchNorm(nn.Module):
    """A pretrained batch norm as a fixed map. One that learned would mix the rows of a batch."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        for name, value in nn.BatchNorm2d(channels).state_dict().items():
            self.register_buffer(name, value)

    def forward(self, maps: Tensor) -> Tensor:
        return functional.batch_norm(maps, self.running_mean, self.running_var, self.weight, self.bias)


def group_norm(channels: int, *, affine: bool = True) -> nn.GroupNorm:
    """At most 32 groups, which keep several channels each in a narrow network."""
    most = min(32, max(1, channels // _CHANNELS_IN_A_GROUP))
    groups = next(groups for groups in range(most, 0, -1) if channels % groups == 0)
    return nn.GroupNorm(groups, channels, affine=affine)


class _Residual(nn.Module):
    def __init__(self, dimensions: int, before: int, after: int, norm: Norm) -> None:
        super().__init__()
        convolution, stride = _CONVOLUTIONS[dimensions], after // before
        self.conv1, self.bn1 = convolution(before, after, 3, stride, 1, bias=False), norm(after)
        self.conv2, self.bn2 = convolution(after, after, 3, 1, 1, bias=False), norm(after)
        shortcut = (convolution(before, after, 1, stride, bias=False), norm(after)) if stride > 1 else ()
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, maps: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu()))
        return torch.relu(change + self.downsample(maps))


class ResNet18(nn.Module):
    """Maps (rows, `channels`, …) to (rows, `features`). The published `width` is 64."""

    def __init__(self, dimensions: int, channels: int, width: int = 64, norm: Norm = group_norm) -> None:
        super().__init__()
        self.features, self._pool = 8 * width, _POOLS[dimensions]
        self.conv1, self.bn1 = _CONVOLUTIONS[dimensions](channels, width, 7, 2, 3, bias=False), norm(width)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(
                _Residual(dimensions, before * width, after * width, norm),
                _Residual(dimensions, after * width, after * width, norm),
            )
            for before, after in ((1, 1), (1, 2), (2, 4), (4, 8))
        )

    def forward(self, images: Tensor) -> Tensor:
        maps: Tensor = self._pool(self.bn1(self.conv1(images)).relu(), 3, 2, 1)
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            maps = stage(maps)
        return maps.flatten(2).contiguous().mean(2)
