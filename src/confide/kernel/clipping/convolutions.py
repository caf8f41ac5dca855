"""Each row's gradient for a convolution of any dimension, and for group norm."""

import torch
from torch import Tensor, nn
from torch.nn import functional

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d


def convolution_gradients(
    layer: Convolution, inputs: Tensor, output_gradients: Tensor
) -> dict[Tensor, Tensor]:
    """A row's output gradients times the patches that the filter met. Row by row, they stay in the cache."""
    if any(padding := _padding(layer)):
        inputs = functional.pad(inputs, padding, layer.padding_mode.replace("zeros", "constant"))
    places = range(2, inputs.dim())
    for axis, size, stride, gap in zip(places, layer.kernel_size, layer.stride, layer.dilation, strict=True):
        inputs = inputs.unfold(axis, gap * (size - 1) + 1, stride)[..., ::gap]
    patches = inputs.movedim(tuple(places), tuple(range(-len(places), 0)))
    output_gradients = output_gradients.flatten(2).contiguous()
    grouped = output_gradients.unflatten(1, (layer.groups, -1))
    weights = output_gradients.new_empty(*grouped.shape[:3], layer.weight[0].numel())
    # Every row passes through the same memory, so that its place cannot change its rounding.
    own_patches, own_gradients, product = (
        rows.new_empty(rows.shape[1:]) for rows in (patches, grouped, weights)
    )
    columns = own_patches.view(layer.groups, -1, output_gradients.shape[2]).mT
    for row in range(len(output_gradients)):
        own_patches.copy_(patches[row])
        weights[row] = torch.bmm(own_gradients.copy_(grouped[row]), columns, out=product)
    return _trainable(layer, weights.view(-1, *layer.weight.shape), output_gradients.sum(2))


def _padding(layer: Convolution) -> list[int]:
    """Before and after, from the last axis to the first, as `functional.pad` takes it."""
    if isinstance(layer.padding, str):
        same = layer.padding == "same"
        wholes = [
            same * gap * (size - 1) for gap, size in zip(layer.dilation, layer.kernel_size, strict=True)
        ]
    else:
        wholes = [2 * side for side in layer.padding]
    return [side for whole in reversed(wholes) for side in (whole // 2, whole - whole // 2)]


def group_norm_gradients(
    layer: nn.GroupNorm, inputs: Tensor, output_gradients: Tensor
) -> dict[Tensor, Tensor]:
    normalised = functional.group_norm(inputs, layer.num_groups, eps=layer.eps)
    weights, biases = (
        values.reshape(*output_gradients.shape[:2], -1).contiguous().sum(2)
        for values in (normalised * output_gradients, output_gradients)
    )
    return _trainable(layer, weights, biases)


def _trainable(layer: Convolution | nn.GroupNorm, weights: Tensor, biases: Tensor) -> dict[Tensor, Tensor]:
    pairs = (layer.weight, weights), (layer.bias, biases)
    return {parameter: rows for parameter, rows in pairs if parameter is not None and parameter.requires_grad}
