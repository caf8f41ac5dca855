"""GRU (Cho et al. 2014) and LSTM (Hochreiter and Schmidhuber 1997) cells, with the backward pass written out.

Autograd would give only the sum of the rows' gradients, and its bookkeeping costs more than these small products.
Tensors are (steps, directions, units, rows), so that the processor vectorises over rows. Gates are in ONNX's order.
At a skipped step the gates are forced to pass the state on unchanged.
"""

from math import inf
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor


class Run(Protocol):
    """One forward pass. `gates` holds the inputs' contribution to each gate, and is overwritten."""

    gate_count: ClassVar[int]
    onnx_attributes: ClassVar[dict[str, Any]]
    # The state before each step, and after the last.
    states: Tensor

    def __init__(self, gates: Tensor, weight: Tensor, bias: Tensor, skipped: Tensor | None) -> None: ...

    def back(self, output_gradients: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients at the inputs' and the state's shares of the gates. `output_gradients` is overwritten."""


class GRURun:
    gate_count: ClassVar[int] = 3
    onnx_attributes: ClassVar[dict[str, Any]] = {"linear_before_reset": 1}

    def __init__(self, gates: Tensor, weight: Tensor, bias: Tensor, skipped: Tensor | None) -> None:
        width = weight.shape[2]
        self._weight, self._gates = weight, gates.chunk(3, 2)
        self.states, recalled = _empty_states(gates, width), torch.empty_like(gates)
        self._recalled = recalled[:, :, 2 * width :]
        if skipped is not None:
            self._gates[0].masked_fill_(skipped, inf)
        states = self.states.unbind()
        sigmoids = gates[:, :, : 2 * width], recalled[:, :, : 2 * width]
        for step, (memory, for_new, both, for_both, keep, reset, new) in _steps(
            recalled, self._recalled, *sigmoids, *self._gates
        ):
            torch.baddbmm(bias, weight, states[step], out=memory)
            both.add_(for_both).sigmoid_()
            torch.lerp(_tanh_(new.addcmul_(reset, for_new)), states[step], keep, out=states[step + 1])

    def back(self, output_gradients: Tensor) -> tuple[Tensor, Tensor]:
        keep, reset, new = self._gates
        renewed = 1 - keep
        at_new = _through_tanh(renewed, new)
        at_keep = (self.states[:-1] - new).mul_(keep).mul_(renewed)
        at_gates = torch.stack([at_keep, _through_sigmoid(at_new * self._recalled, reset), at_new * reset], 2)
        hidden, outer, weight = at_gates.flatten(2, 3), output_gradients.unbind(), self._weight.mT
        for step, (apart, joined, gradient, kept) in reversed(
            _steps(at_gates, hidden, output_gradients[:, :, None], keep)
        ):
            apart.mul_(gradient)
            if step:
                outer[step - 1].addcmul_(outer[step], kept).baddbmm_(weight, joined)
        return torch.cat([hidden[:, :, : 2 * new.shape[2]], at_new.mul_(output_gradients)], 2), hidden


class LSTMRun:
    gate_count: ClassVar[int] = 4
    onnx_attributes: ClassVar[dict[str, Any]] = {}

    def __init__(self, gates: Tensor, weight: Tensor, bias: Tensor, skipped: Tensor | None) -> None:
        width = weight.shape[2]
        self._weight, self._gates = weight, gates.add_(bias).chunk(4, 2)
        self.states, self._cells = _empty_states(gates, width), _empty_states(gates, width)
        self._shown = torch.empty_like(self._cells[1:])
        self._skipped = None if skipped is None else skipped.float().unbind()
        if skipped is not None:
            for gate, forced in zip(self._gates, (-inf, -inf, inf), strict=False):
                gate.masked_fill_(skipped, forced)
        states, cells = self.states.unbind(), self._cells.unbind()
        for step, (every, sigmoids, shown, admit, show, keep, new) in _steps(
            gates, gates[:, :, : 3 * width], self._shown, *self._gates
        ):
            every.baddbmm_(weight, states[step])
            sigmoids.sigmoid_()
            torch.mul(keep, cells[step], out=cells[step + 1]).addcmul_(admit, _tanh_(new))
            torch.mul(show, _tanh_(shown.copy_(cells[step + 1])), out=states[step + 1])
            if self._skipped:
                states[step + 1].addcmul_(states[step], self._skipped[step])

    def back(self, output_gradients: Tensor) -> tuple[Tensor, Tensor]:
        admit, show, keep, new = self._gates
        sigmoids = (new, admit), (self._shown, show), (self._cells[:-1], keep)
        at_gates = torch.cat([*(_through_sigmoid(*pair) for pair in sigmoids), _through_tanh(admit, new)], 2)
        outer, weight, at_cell = (
            output_gradients.unbind(),
            self._weight.mT,
            torch.zeros_like(output_gradients[0]),
        )
        for step, (gates, to_cell, kept) in reversed(
            _steps(at_gates, _through_tanh(show, self._shown), keep)
        ):
            at_cell.addcmul_(outer[step], to_cell)
            gates.mul_(torch.cat([at_cell, outer[step], at_cell, at_cell], 1))
            at_cell.mul_(kept)
            if step:
                outer[step - 1].baddbmm_(weight, gates)
                if self._skipped:
                    outer[step - 1].addcmul_(outer[step], self._skipped[step])
        return at_gates, at_gates


def _tanh_(values: Tensor) -> Tensor:
    """In place, by NumPy: on some processors torch's takes ten times as long."""
    array = values.numpy()
    np.tanh(array, out=array)
    return values


def _empty_states(gates: Tensor, width: int) -> Tensor:
    steps, directions, _, rows = gates.shape
    return gates.new_zeros(steps + 1, directions, width, rows)


def _steps(*tensors: Tensor) -> list[tuple[int, tuple[Tensor, ...]]]:
    return list(enumerate(zip(*(tensor.unbind() for tensor in tensors), strict=True)))


# Each takes the gradient at the function's output, and that output.
_through_tanh = torch.ops.aten.tanh_backward.default
_through_sigmoid = torch.ops.aten.sigmoid_backward.default
