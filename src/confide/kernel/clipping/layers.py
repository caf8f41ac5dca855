"""Per-row gradients of one layer, from its inputs and the gradient at its output. One rule a layer type."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from confide.kernel.clipping.convolutions import convolution_gradients, group_norm_gradients
from confide.kernel.clipping.tokens import Lookups, layer_norm_gradients

Sums = dict[Tensor, Tensor]
# Added to squared norms, so that one that underflows cannot hide a huge other factor.
_FLOOR = torch.tensor(1e-30)
_ONE = torch.tensor(1.0)
# So many values stay in the processor's cache as float64.
_AT_ONCE = 2**16


class RowGradients(Protocol):
    def squared_norms(self) -> Tensor:
        """An upper bound for each row; not finite where the row's gradient is not."""

    def forget(self, rows: Tensor) -> None:
        """Set these rows' gradients to zero, since 0 × NaN would spoil the sum."""

    def add_to(self, sums: Sums, factors: Tensor) -> None:
        """Add each row times its factor to each parameter's sum. Both are float64, as every addition must be."""


@dataclass
class OuterProducts:
    """A linear layer on flat rows: row i's gradient is output_gradients[i] ⊗ inputs[i], and is never formed."""

    layer: nn.Linear
    inputs: Tensor
    output_gradients: Tensor

    def squared_norms(self) -> Tensor:
        bias = _FLOOR if self.layer.bias is None else _ONE
        return _squares(self.inputs).add_(bias).mul_(_squares(self.output_gradients).add_(_FLOOR))

    def forget(self, rows: Tensor) -> None:
        self.inputs = self.inputs.masked_fill(rows[:, None], 0)
        self.output_gradients = self.output_gradients.masked_fill(rows[:, None], 0)

    def add_to(self, sums: Sums, factors: Tensor) -> None:
        scaled = self.output_gradients.t().double().mul_(factors)
        sums[self.layer.weight].addmm_(scaled, self.inputs.double())
        if self.layer.bias is not None:
            sums[self.layer.bias].add_(scaled.sum(1))


@dataclass
class Explicit:
    """Each row's gradient, formed in full. A Gram norm over steps that nearly cancel would understate it."""

    gradients: dict[Tensor, Tensor]

    def squared_norms(self) -> Tensor:
        return _squares(torch.cat([_shortened(rows.flatten(1)) for rows in self.gradients.values()], 1))

    def forget(self, rows: Tensor) -> None:
        for parameter, gradient in self.gradients.items():
            self.gradients[parameter] = gradient.flatten(1).masked_fill(rows[:, None], 0)

    def add_to(self, sums: Sums, factors: Tensor) -> None:
        for parameter, rows in self.gradients.items():
            total = sums[parameter].view(-1)
            width = len(total) if rows.is_cuda else max(1, _AT_ONCE // len(rows))
            for piece, columns in zip(total.split(width), rows.flatten(1).split(width, 1), strict=True):
                piece.addmv_(columns.double().T, factors)


def _shortened(rows: Tensor) -> Tensor:
    """Rows of the same norms, made without a copy. `vector_norm` gets short runs, as it drifts on long ones."""
    run = math.gcd(rows.shape[1], 512)
    return rows if run < 16 else torch.linalg.vector_norm(rows.unflatten(1, (-1, run)), dim=2)


def _squares(rows: Tensor) -> Tensor:
    return torch.linalg.vecdot(rows, rows)  # type: ignore[no-any-return]


def by_opacus(layer: nn.Module, inputs: Tensor, output_gradients: Tensor) -> Explicit:
    from opacus import GradSampleModule  # It takes seconds to import.

    return Explicit(GradSampleModule.GRAD_SAMPLERS[type(layer)](layer, [inputs], output_gradients))


def _linear(layer: nn.Linear, inputs: Tensor, output_gradients: Tensor) -> RowGradients:
    if inputs.dim() == 2:
        return OuterProducts(layer, inputs, output_gradients)
    inputs, output_gradients = (
        inputs.flatten(1, -2).contiguous(),
        output_gradients.flatten(1, -2).contiguous(),
    )
    biases: Sums = {} if layer.bias is None else {layer.bias: output_gradients.sum(1)}
    return Explicit({layer.weight: output_gradients.mT @ inputs, **biases})


Rule = Callable[[Any, Tensor, Tensor], RowGradients]
RULES: dict[type[nn.Module], Rule] = {
    nn.Linear: _linear,
    nn.Embedding: Lookups,
    nn.LayerNorm: lambda *call: Explicit(layer_norm_gradients(*call)),
    nn.GroupNorm: lambda *call: Explicit(group_norm_gradients(*call)),
    **dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.Conv3d), lambda *call: Explicit(convolution_gradients(*call))),
}


def rule_for(layer: nn.Module, *, opacus: bool) -> Rule:
    """A layer that Opacus does not know gives each row's gradients by its method `row_gradients`."""
    if hasattr(type(layer), "row_gradients"):
        return _by_layer
    return by_opacus if opacus else RULES.get(type(layer), by_opacus)


def _by_layer(layer: Any, inputs: Tensor, output_gradients: Tensor) -> Explicit:
    """Only the gradients are taken from the layer. Their norms and their sum are the kernel's."""
    return Explicit(layer.row_gradients(inputs, output_gradients).gradients)
