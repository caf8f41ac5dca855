"""Any torch model as an ONNX graph, and that graph with 8-bit weights."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from google.protobuf.message import Message
from onnx import TensorProto, helper, numpy_helper

from confide.errors import ConfideError
from confide.exporting.builder import OPSETS, ROWS
from confide.learning.networks.base import Model
from confide.vocabulary import action

# The inputs of each operator that hold weights.
_WEIGHTS = {"Gemm": (1,), "MatMul": (1,), "Conv": (1,), "GRU": (1, 2), "LSTM": (1, 2), "RNN": (1, 2)}
# torch would take a batch of 0 or 1 rows for a fixed size.
_EXAMPLE_ROWS = 3


def network_of(module: Model, width: int) -> onnx.ModelProto:
    examples = tuple(
        torch.zeros(_EXAMPLE_ROWS, *shape) for shape in [(width,), *module.array_shapes.values()]
    )
    sizes, rows = torch.export.ShapesCollection(), torch.export.Dim(ROWS)
    for example in examples:
        sizes[example] = {0: rows}
    return exported(module, examples, sizes.dynamic_shapes(module, examples))


def exported(
    module: torch.nn.Module, examples: tuple[torch.Tensor, ...], sizes: Any = None
) -> onnx.ModelProto:
    """Without `sizes`, the graph takes just the examples' shapes."""
    try:
        with _quietly():
            program = torch.onnx.export(
                module,
                examples,
                dynamo=True,
                dynamic_shapes=sizes,
                opset_version=OPSETS[""],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ConfideError(
            f"model.kind: torch cannot write {type(module).__name__} as ONNX ({cause}). "
            f"Use {action('predict')}."
        ) from error
    assert program is not None
    network: onnx.ModelProto = program.model_proto
    _strip_notes(network)
    return network


def with_int8_weights(network: onnx.ModelProto) -> onnx.ModelProto:
    """Only weights are rounded. Rounding activations too would scale them by the batch at hand, so that a
    patient's prediction would depend on who else was in it.
    """
    from onnxruntime.quantization.quant_utils import quantize_data

    graph = network.graph
    weights = {node.input[place] for node in graph.node for place in _WEIGHTS.get(node.op_type, ())}
    stored, restoring = [], []
    for tensor in graph.initializer:
        if tensor.name not in weights or tensor.data_type != TensorProto.FLOAT or len(tensor.dims) < 2:
            stored.append(tensor)
            continue
        slices = [quantize_data(part, TensorProto.INT8, True) for part in numpy_helper.to_array(tensor)]
        _, scales, rounded = zip(*slices, strict=True)
        parts = {
            f"{tensor.name}/int8": np.stack(rounded),
            f"{tensor.name}/scale": np.array(scales, np.float32),
        }
        stored += [numpy_helper.from_array(array, name) for name, array in parts.items()]
        restoring.append(helper.make_node("DequantizeLinear", list(parts), [tensor.name], axis=0))
    return helper.make_model(
        helper.make_graph([*restoring, *graph.node], graph.name, graph.input, graph.output, stored),
        opset_imports=network.opset_import,
        ir_version=network.ir_version,
    )


def _strip_notes(message: Message) -> None:
    """torch notes a stack trace, with this machine's paths, on every node."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                _strip_notes(part)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, which no user can act on."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
