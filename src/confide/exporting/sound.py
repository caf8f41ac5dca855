"""The steps of a `Listener` in ONNX, so that an export takes a recording's samples."""

from typing import NamedTuple

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper

from confide.data.speech.listening import LOUDNESS, Listener, listener_of
from confide.data.speech.settings import RATE, Recording
from confide.exporting.builder import Builder
from confide.exporting.network import exported, with_int8_weights
from confide.study import Study


class Sound(NamedTuple):
    """A feature's listener, and its network as a graph."""

    listener: Listener
    network: onnx.ModelProto

    def rounded(self) -> "Sound":
        return self._replace(network=with_int8_weights(self.network))


def sounds_of(study: Study) -> dict[str, Sound]:
    listeners = {name: listener_of(own) for name, own in Recording.among(study).items()}
    return {
        name: Sound(own, exported(own.network, (torch.zeros(own.group, own.length),)))
        for name, own in listeners.items()
    }


def synthetic_sound(random: np.random.Generator, seconds: float) -> NDArray[np.float32]:
    """A buzz whose pitch and strength waver, over a hiss. It is no speech."""
    time = np.arange(round(seconds * RATE)) / RATE
    pitch = random.uniform(90, 260) * (1 + 0.2 * np.sin(random.uniform(2, 9) * time))
    phase, slope = 2 * np.pi * np.cumsum(pitch) / RATE, random.uniform(1, 2)
    buzz = sum(np.sin(harmonic * phase) / harmonic**slope for harmonic in range(1, 25))
    strength = np.sin(random.uniform(4, 12) * time) ** 2
    return np.asarray(0.2 * strength * buzz + random.normal(0, 0.002, len(time)), np.float32)


def heard(add: Builder, name: str, sound: Sound) -> str:
    """Add the input `name`, one row of any number of samples, and return its array. Silence is missing."""
    listener, network = sound
    add.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, f"{name}_samples"]))
    given = add("Reshape", name, [-1])
    samples = add("Max", add("Size", given), 1)
    # One more sample, so that an empty recording has something to repeat.
    wave = add("Cast", add("Concat", given, np.zeros(1, np.float32), axis=0), to=TensorProto.DOUBLE)
    power = add("Div", add("ReduceSumSquare", wave, keepdims=0), add("Cast", samples, to=TensorProto.DOUBLE))
    sounding = add("Greater", power, 0.0)
    gain = add("Div", LOUDNESS, add("Sqrt", add("Where", sounding, power, 1.0)))
    starts = _starts(add, listener, samples)

    # A group at a time, so that a long recording needs no more memory for the network than a short one.
    body = add.inner()
    own, places = f"{body.prefix}starts", np.int64(listener.length)
    body.graph.input.append(helper.make_tensor_value_info(own, TensorProto.INT64, [listener.group]))
    index = body("Mod", body("Add", body("Unsqueeze", own, [1]), add("Range", 0, places, 1)), samples)
    windows = body("Cast", body("Mul", body("Gather", wave, index), gain), to=TensorProto.FLOAT)
    result = body("Cast", body.embed(network, [windows]), to=TensorProto.DOUBLE)
    body.graph.output.append(helper.make_tensor_value_info(result, TensorProto.DOUBLE, None))
    _restore_weights_once(add.graph, body.graph)
    mean = add("ReduceMean", add("Scan", starts, body=body.graph, num_scan_inputs=1), [0])
    if len(network.graph.output[0].type.tensor_type.shape.dim) == 1:
        mean = add("Div", mean, add("Sqrt", add("ReduceSumSquare", mean)))
    return add("Where", sounding, add("Cast", mean, to=TensorProto.FLOAT), np.float32("nan"))


def _starts(add: Builder, listener: Listener, samples: str) -> str:
    """`Listener.starts`."""

    def rounded_up(value: str, unit: int) -> str:
        return add("Div", add("Add", value, unit - 1), unit)

    room = add("Max", add("Sub", samples, listener.length), 0)
    needed = add("Add", rounded_up(room, listener.stride), 1) if listener.stride else add("Identity", 1)
    count = add("Mul", rounded_up(needed, listener.group), listener.group)
    starts = add("Div", add("Mul", add("Range", 0, count, 1), room), add("Max", add("Sub", count, 1), 1))
    return add("Reshape", starts, [-1, listener.group])


def _restore_weights_once(outer: onnx.GraphProto, body: onnx.GraphProto) -> None:
    """8-bit weights become float32 before the loop, and not on each turn."""
    restoring = [node for node in body.node if node.op_type == "DequantizeLinear"]
    names = {name for node in restoring for name in node.input}
    stored = [tensor for tensor in body.initializer if tensor.name in names]
    outer.node.extend(restoring)
    outer.initializer.extend(stored)
    for node in restoring:
        body.node.remove(node)
    for tensor in stored:
        body.initializer.remove(tensor)
