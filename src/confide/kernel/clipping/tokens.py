"""Each row's gradient for the layers of text models: an embedding, and layer norm."""

import torch
from torch import Tensor, nn


class Lookups:
    """A row's gradient is zero but for the entries that it looked up, so the rest is never formed."""

    def __init__(self, layer: nn.Embedding, numbers: Tensor, output_gradients: Tensor) -> None:
        self.layer, self.count, entries = layer, len(numbers), layer.num_embeddings
        pairs = numbers.reshape(self.count, -1) + entries * torch.arange(self.count)[:, None]
        pairs, places = pairs.flatten().unique(return_inverse=True)
        self.rows, self.numbers = pairs // entries, pairs % entries
        # An entry's gradients are added up first, in the row's own order, since the norm is of their sum.
        self.output_gradients = output_gradients.new_zeros(len(pairs), layer.embedding_dim).index_add_(
            0, places, output_gradients.flatten(0, -2)
        )
        if layer.padding_idx is not None:
            self.output_gradients[self.numbers == layer.padding_idx] = 0

    def squared_norms(self) -> Tensor:
        squares = torch.zeros(self.count, dtype=torch.float64)
        return squares.index_add_(0, self.rows, self.output_gradients.square().sum(1).double()).float()

    def forget(self, rows: Tensor) -> None:
        self.output_gradients[rows[self.rows]] = 0

    def add_to(self, sums: dict[Tensor, Tensor], factors: Tensor) -> None:
        sums[self.layer.weight].index_add_(
            0, self.numbers, self.output_gradients.double().mul_(factors[self.rows, None])
        )


def layer_norm_gradients(
    layer: nn.LayerNorm, inputs: Tensor, output_gradients: Tensor
) -> dict[Tensor, Tensor]:
    normalised = nn.functional.layer_norm(inputs, layer.normalized_shape, eps=layer.eps)
    return {
        parameter: values.reshape(len(values), -1, parameter.numel())
        .mT.contiguous()
        .sum(2)
        .view(-1, *parameter.shape)
        for parameter, values in (
            (layer.weight, normalised * output_gradients),
            (layer.bias, output_gradients),
        )
        if parameter is not None and parameter.requires_grad
    }
