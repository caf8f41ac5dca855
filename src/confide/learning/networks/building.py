"""Making a study's model, and laying its weights out in the one flat vector that travels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.overrides import TorchFunctionMode

from confide.data.encoding import Encoding
from confide.learning.networks import model_class
from confide.learning.networks.base import Model
from confide.study import Study
from confide.values import Index

_VALUES_ALONE = ("normal_", "sub_", "add", "sub", "mul", "div", "__rdiv__", "mean")


class _Unfilled(TorchFunctionMode):
    """Skips steps that set values alone. For them the meta device would import torch's compiler, in a second."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") not in _VALUES_ALONE:
            return func(*args, **kwargs)
        return torch.broadcast_tensors(*filter(torch.is_tensor, (*args, *kwargs.values())))[0]


def without_values(study: Study) -> Model:
    """The model's shapes alone, which take no memory however large it is."""
    with torch.device("meta"), _Unfilled():
        return model_class(study)(study, Encoding(study).projected_width, 1)


def build(study: Study, inputs: int, capacity: float, seed: int = 0) -> Model:
    """A new model. The caller's own torch generator stays where it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return model_class(study)(study, inputs, capacity)


def trainable(module: torch.nn.Module) -> list[torch.nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def flat_weights(module: torch.nn.Module) -> NDArray[np.float32]:
    return torch.nn.utils.parameters_to_vector(trainable(module)).detach().numpy()


def places_of(module: torch.nn.Module) -> dict[torch.Tensor, Index]:
    """Where each trainable parameter's entries lie in the flat weights, in the parameter's own shape."""
    places: dict[torch.Tensor, Index] = {}
    start = 0
    for parameter in trainable(module):
        places[parameter] = np.arange(start, start := start + parameter.numel()).reshape(parameter.shape)
    return places


def for_each_weight(module: torch.nn.Module, value: Callable[[torch.Tensor], float]) -> NDArray[Any]:
    """A flat vector in which each weight has the `value` of its parameter."""
    return np.concatenate([np.full(parameter.numel(), value(parameter)) for parameter in trainable(module)])
