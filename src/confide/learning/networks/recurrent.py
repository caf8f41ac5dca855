"""A masked GRU or LSTM in one or both directions, which gives the clipping engine each row's gradient."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal

import torch
from torch import Tensor, nn

from confide.kernel.clipping.layers import Explicit
from confide.learning.networks.cells import GRURun, LSTMRun, Run

Cell = Literal["gru", "lstm"]
_RUNS: dict[Cell, type[Run]] = {"gru": GRURun, "lstm": LSTMRun}
_ONNX_DIRECTIONS = {1: "forward", 2: "bidirectional"}


class Recurrent(nn.Module):
    """Maps (rows, steps, inputs) to (rows, steps, directions × width): the forward states, then any backward ones.

    `mask` is (rows, steps), and zero where a step is absent: such a step may stand anywhere, and hands the
    state on unchanged. Its values must still be finite. Only `Engine` trains this layer: `backward()` reaches
    the layers before it, but gives its own weights no gradient.
    """

    _tape: "_Tape"

    def __init__(self, inputs: int, width: int, cell: Cell = "gru", directions: Literal[1, 2] = 2) -> None:
        super().__init__()
        self.width, self.cell, self.directions = width, cell, directions
        gates, reach = _RUNS[cell].gate_count * width, width**-0.5
        self.input_weight, self.state_weight, self.bias = (
            nn.Parameter(torch.empty(directions, *shape).uniform_(-reach, reach))
            for shape in ((gates, inputs), (gates, width), (2 * gates,))
        )
        # Kept from block to block: fresh memory of this size costs more than the products that fill it.
        self._room = torch.empty(0), torch.empty(0)

    def forward(self, steps: Tensor, mask: Tensor | None = None) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            return self._as_onnx(steps, torch.ones_like(steps[:, :, 0]) if mask is None else mask)
        # The bias goes along so that autograd follows the output even where nothing before it learns.
        return _Through.apply(steps, mask, self.bias, self)  # type: ignore[no-any-return, no-untyped-call]

    def last(self, states: Tensor) -> Tensor:
        """Each direction's state after all of its steps, from this layer's output."""
        return torch.cat([states[:, -1, : self.width], states[:, 0, self.width :]], 1)

    def row_gradients(self, inputs: Tensor, output_gradients: Tensor) -> Explicit:
        """The engine's rule, for the latest pass."""
        tape = self._tape
        at_inputs, at_state = tape.at_gates(output_gradients)
        for_inputs = _by_row(at_inputs)
        for_state = for_inputs if at_state is at_inputs else _by_row(at_state)
        biases = torch.cat([for_inputs.sum(2), for_state.sum(2)], 2)
        return Explicit(
            {
                self.input_weight: torch.matmul(
                    for_inputs.mT, _by_row(tape.steps), out=self._room[0].resize_(0)
                ),
                self.state_weight: torch.matmul(
                    for_state.mT, _by_row(tape.run.states[:-1]), out=self._room[1].resize_(0)
                ),
                self.bias: biases,
            }
        )

    def _as_onnx(self, steps: Tensor, mask: Tensor) -> Tensor:
        """ONNX's operators take a length and no mask, so present steps move to the front and their states move back."""
        (rows, length, inputs), present = steps.shape, (mask != 0).long()
        order = (torch.arange(length) - length * present).argsort(1)
        packed = steps.gather(1, order[:, :, None].expand(-1, -1, inputs)).transpose(0, 1)
        states = torch.onnx.ops.symbolic(
            self.cell.upper(),
            [packed, self.input_weight, self.state_weight, self.bias, present.sum(1).int()],
            {
                "direction": _ONNX_DIRECTIONS[self.directions],
                "hidden_size": self.width,
                **_RUNS[self.cell].onnx_attributes,
            },
            dtype=steps.dtype,
            shape=(length, self.directions, rows, self.width),
        )
        padded, seen = nn.functional.pad(states.permute(1, 2, 0, 3), (0, 0, 1, 1)), present.cumsum(1)
        places = seen, seen - present + 1
        return torch.cat(
            [
                padded[way].gather(1, places[way][:, :, None].expand(-1, -1, self.width))
                for way in range(self.directions)
            ],
            2,
        )


class _Tape:
    """One forward pass through a layer, kept for the backward pass."""

    def __init__(self, layer: Recurrent, steps: Tensor, mask: Tensor | None) -> None:
        self.directions = layer.directions
        self.steps = _rows_last([steps] * self.directions)
        self.weight = layer.input_weight.detach()
        for_inputs, for_state = layer.bias.detach()[:, :, None].chunk(2, 1)
        skipped = None if mask is None else _rows_last([mask[:, :, None]] * self.directions) == 0
        gates = (self.weight @ self.steps).add_(for_inputs)
        self.run = _RUNS[layer.cell](gates, layer.state_weight.detach(), for_state, skipped)
        self._at_gates: tuple[Tensor, Tensor] | None = None

    def at_gates(self, output_gradients: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients at the gates, computed once for both the earlier layers and the engine."""
        self._at_gates = self._at_gates or self.run.back(
            _rows_last(output_gradients.chunk(self.directions, 2))
        )
        return self._at_gates


class _Through(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, steps: Tensor, mask: Tensor | None, bias: Tensor, layer: Recurrent) -> Tensor:
        context.tape = layer._tape = _Tape(layer, steps, mask)
        return torch.cat(_in_step_order(context.tape.run.states[1:]), 1).permute(2, 0, 1)

    @staticmethod
    def backward(context: Any, output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        at_steps = context.tape.weight.mT @ context.tape.at_gates(output_gradients)[0]
        return reduce(torch.add, _in_step_order(at_steps)).permute(2, 0, 1), None, None, None


def _rows_last(ways: Sequence[Tensor]) -> Tensor:
    """Stack one (rows, steps, units) tensor for each direction in the cells' layout, each in its reading order."""
    rows, steps, units = ways[0].shape
    rows_last = ways[0].new_empty(steps, len(ways), units, rows)
    for backward, way in enumerate(ways):
        rows_last[:, backward] = way.permute(1, 2, 0).flip(0) if backward else way.permute(1, 2, 0)
    return rows_last


def _in_step_order(rows_last: Tensor) -> list[Tensor]:
    return [way.flip(0) if backward else way for backward, way in enumerate(rows_last.unbind(1))]


def _by_row(rows_last: Tensor) -> Tensor:
    """Rearrange to (rows, directions, steps, units)."""
    return rows_last.permute(3, 1, 0, 2).contiguous()
