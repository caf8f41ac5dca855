"""A convolution along a text, of which only each filter's highest response is kept."""

from typing import Any

import torch
from torch import Tensor, nn

from confide.kernel.clipping.layers import Explicit


class PooledConvolution(nn.Module):
    """Maps (rows, steps, width) to (rows, filters). Only `Engine` gives its own weights a gradient.

    A filter's gradient comes from the one patch that won, so the way back costs no convolution.
    """

    _places: Tensor

    def __init__(self, width: int, filters: int, span: int) -> None:
        super().__init__()
        reach = (width * span) ** -0.5
        self.weight = nn.Parameter(torch.empty(filters, span, width).uniform_(-reach, reach))
        self.bias = nn.Parameter(torch.zeros(filters))

    def forward(self, steps: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            return nn.functional.conv1d(steps.mT, self.weight.mT, self.bias).amax(2)
        return _Highest.apply(steps, self.bias, self)  # type: ignore[no-any-return, no-untyped-call]

    def row_gradients(self, inputs: Tensor, output_gradients: Tensor) -> Explicit:
        """The engine's rule, for the latest pass."""
        patches = inputs.flatten(0, 1).index_select(0, self._places).view(-1, *self.weight.shape)
        return Explicit(
            {self.weight: patches.mul_(output_gradients[:, :, None, None]), self.bias: output_gradients}
        )


class _Highest(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, steps: Tensor, bias: Tensor, layer: PooledConvolution) -> Tensor:
        # As images one step high with their channels last, neither the steps nor the weights are copied.
        images, kernels = (
            values[:, None].permute(0, 3, 1, 2) for values in (steps.contiguous(), layer.weight)
        )
        responses = nn.functional.conv2d(images, kernels, bias)
        highest, starts = nn.functional.max_pool2d(responses, responses.shape[2:], return_indices=True)
        starts = starts.flatten(1) + steps.shape[1] * torch.arange(len(steps))[:, None]
        context.places = layer._places = (starts[:, :, None] + torch.arange(kernels.shape[3])).flatten()
        context.weight, context.shape = layer.weight.detach(), steps.shape
        return highest.flatten(1).clone()

    @staticmethod
    def backward(context: Any, output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        if not context.needs_input_grad[0]:
            return None, None, None
        at_steps, at_patches = (
            output_gradients.new_zeros(context.shape),
            output_gradients[:, :, None, None] * context.weight,
        )
        at_steps.flatten(0, 1).index_add_(0, context.places, at_patches.flatten(0, 2))
        return at_steps, None, None
