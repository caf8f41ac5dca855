"""The clipping engine: the sum of rows' gradients, each cut to its own limit, from one backward pass."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from confide.errors import ConfideError
from confide.kernel.clipping.blocks import Blocks, Example, Rows, placed
from confide.kernel.clipping.layers import RULES, Explicit, Sums, by_opacus, rule_for
from confide.values import Index, Vector

_EXPLICIT_VALUES = 2**26
_ROWS_IN_A_SUBTOTAL = 2**14


class Batch(NamedTuple):
    """Rows to learn from. `weights` scale each row's loss on each head; `limits` bound its gradient's norm."""

    inputs: Sequence[Rows]
    targets: Rows
    weights: Rows
    limits: Rows


def cross_entropy_gradients(logits: Tensor, targets: Tensor) -> Tensor:
    return logits.sigmoid().sub_(targets)


class Engine:
    """Clipped gradients of the cross-entropy on a module's logits, in blocks of about `block` rows.

    Whatever the weights and the rows hold, one row adds at most its limit to the norm of the sum: a row
    whose gradient is not finite adds nothing. The module must treat rows independently, and use each of its
    layers once. Its trainable parameters become views of the flat vector `weights`. A module with another loss
    gives that loss's gradient at the logits as its method `output_gradients`.
    If the model returns an extra column, it is added to each row's loss.
    """

    def __init__(self, module: nn.Module, example: Example, *, block: int, opacus: bool = False) -> None:
        self.module, self._output_gradients = (
            module,
            getattr(module, "output_gradients", cross_entropy_gradients),
        )
        placed(module)
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.weights = nn.utils.parameters_to_vector(parameters).detach()
        nn.utils.vector_to_parameters(self.weights, parameters)
        self._sum = torch.zeros_like(self.weights, dtype=torch.float64)
        pieces = self._sum.split([parameter.numel() for parameter in parameters])
        self._sums: Sums = {p: piece.view_as(p) for p, piece in zip(parameters, pieces, strict=True)}

        layers = [m for m in module.modules() if any(p.requires_grad for p in m.parameters(recurse=False))]
        if sum(p.requires_grad for m in layers for p in m.parameters(recurse=False)) > len(parameters):
            raise ConfideError("model.kind: the model's layers must not share weights")
        self._rules = {layer: rule_for(layer, opacus=opacus) for layer in layers}
        if by_opacus in self._rules.values():
            _validate(module, [layer for layer, rule in self._rules.items() if rule is by_opacus])
        if not set(self._rules.values()) <= set(RULES.values()):
            block = max(1, min(block, _EXPLICIT_VALUES // len(self.weights)))
        self._calls: list[tuple[nn.Module, Tensor, Tensor, object]] = []
        for layer in layers:
            layer.register_forward_hook(self._record)
        self._blocks = Blocks(module, example, block, self._trial)

    def clipped_sum(self, batch: Batch, rows: Index | None = None) -> Vector:
        """The sum over these rows, by default all.

        A row's clipped gradient is the same wherever it stands, so only the additions can round otherwise when
        a patient leaves. They are in float64, and a value passes through at most d = 2¹⁴ + n / 2¹³ of them, for n
        rows. So the sum is off by at most d · 2⁻⁵³ times the sum of the limits, in whatever order
        a library adds. At a site's limit of 10⁷ rows, each copied 20 times by balancing, that is under
        5 · 10⁻⁵ of one patient's bound.
        """
        total = np.zeros(len(self.weights))
        with self._blocks.running(bounded=bool(np.isfinite(batch.limits[:1]).all())):
            size = self._blocks.size
            blocks = self._blocks.of((batch.targets, batch.weights, batch.limits, *batch.inputs), rows)
            run = max(1, _ROWS_IN_A_SUBTOTAL // size)
            for _ in range(0, len(batch.limits if rows is None else rows), run * size):
                self._sum.zero_()
                for (targets, weights, limits, *inputs), real in islice(blocks, run):
                    limits[real:].zero_()
                    self._add_block(inputs, targets, weights, limits)
                total += self._sum.numpy(force=True)
        return total

    def _record(self, layer: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> None:
        self._calls.append((layer, inputs[0].detach(), output.requires_grad_(), output.grad_fn))

    def _pass(
        self, block: Sequence[Tensor], residuals: Callable[[Tensor], Tensor]
    ) -> list[tuple[nn.Module, Tensor, Tensor]]:
        """Each layer with its inputs and the gradient at its output, given the loss's gradient at the logits."""
        self._calls.clear()
        with torch.enable_grad():
            logits = self.module(*block)
            # Its gradient at the logits is the residuals. Handing those to autograd would import SymPy.
            loss = (logits * residuals(logits.detach())).sum()
        layers, inputs, outputs, origins = zip(*self._calls, strict=True)
        self._calls.clear()
        if len(layers) != len(self._rules) or len(set(layers)) != len(layers):
            raise ConfideError("the model must use each of its layers exactly once")
        if any(output.grad_fn is not origin for output, origin in zip(outputs, origins, strict=True)):
            raise ConfideError("the model must not change a layer's output in place")
        output_gradients = torch.autograd.grad(loss, outputs)
        return list(zip(layers, inputs, output_gradients, strict=True))

    def _trial(self, *block: Tensor) -> list[Tensor]:
        results: list[Tensor] = []
        for layer, inputs, output_gradients in self._pass(
            block, lambda logits: self._output_gradients(logits, torch.full_like(logits, 0.3))
        ):
            with torch.inference_mode():
                rows = self._rules[layer](layer, inputs, output_gradients)
                results.append(rows.squared_norms())
            # Steps can cancel until only their rounding is left.
            results += [
                inputs,
                output_gradients,
                *(rows.gradients.values() if isinstance(rows, Explicit) else ()),
            ]
        return results

    def _add_block(self, inputs: list[Tensor], targets: Tensor, weights: Tensor, limits: Tensor) -> None:
        def residuals(outputs: Tensor) -> Tensor:
            if outputs.shape == targets.shape:
                return self._output_gradients(outputs, targets).mul_(weights)
            return torch.cat([residuals(outputs[:, :-1]), weights.amax(1, keepdim=True)], 1)

        calls = self._pass(inputs, residuals)
        with torch.inference_mode():
            gradients = [self._rules[call[0]](*call) for call in calls]
            norms = reduce(torch.add, (rows.squared_norms() for rows in gradients)).sqrt_()
            factors = limits.div_(norms.clamp(min=1e-15)).clamp_(max=1).double()
            if not math.isfinite(norms.sum()):
                spoiled = ~norms.isfinite()
                factors.masked_fill_(spoiled, 0)
                for rows in gradients:
                    rows.forget(spoiled)
            for rows in gradients:
                rows.add_to(self._sums, factors)


def _validate(module: nn.Module, layers: list[nn.Module]) -> None:
    from opacus import GradSampleModule
    from opacus.validators import ModuleValidator

    faults = [str(fault) for fault in ModuleValidator.validate(module.train(), strict=False)]
    faults += [
        f"{type(layer).__name__} has no per-row gradient"
        for layer in layers
        if type(layer) not in GradSampleModule.GRAD_SAMPLERS
    ]
    if faults:
        raise ConfideError(f"model.kind: this model cannot be trained privately: {'; '.join(faults)}")
