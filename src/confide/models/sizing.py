"""A study's model with shapes and no values, which takes no memory however large it is."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from confide.models import model_class
from confide.models.base import Model
from confide.study import Study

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


def without_values(study: Study, inputs: int) -> Model:
    with torch.device("meta"), _Unfilled():
        return model_class(study)(study, inputs, 1)
