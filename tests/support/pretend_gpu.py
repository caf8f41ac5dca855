"""A stand-in for a CUDA device. Tensors stay in main memory, but CUDA's rules on mixing devices are enforced.

It shows that every tensor is where it must be. It says nothing of how a real GPU rounds.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
# A weak reference keeps its storage's address from being used again.
_on_gpu = set()


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _is_there(tensor):
    return StorageWeakRef(tensor.untyped_storage()) in _on_gpu


def _put_there(values):
    _on_gpu.update(StorageWeakRef(tensor.untyped_storage()) for tensor in _tensors(values))
    return values


class _Kernels(TorchDispatchMode):
    """Sees the backward pass too. Only copies and scalars may cross between the devices."""

    # Within a call on the GPU's tensors, torch makes its own temporaries there.
    within_call = False

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        given, result = _tensors((arguments, options)), function(*arguments, **options or {})
        if not given and (self.within_call or torch._C._current_graph_task_id() >= 0):
            return _put_there(result)
        if function is torch.ops.aten.copy_.default or not any(map(_is_there, given)):
            return result
        if any(tensor.dim() and not _is_there(tensor) for tensor in given):
            raise RuntimeError(f"{function}: expected all tensors to be on the same device")
        return _put_there(result)


class _Devices(TorchFunctionMode):
    def __init__(self, kernels):
        super().__init__()
        self.kernels = kernels

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = options or {}, function.__name__
        there = any(map(_is_there, _tensors(arguments)))
        if there and name == "__get__" and function.__self__.__name__ in ("device", "is_cuda"):
            return CUDA if function.__self__.__name__ == "device" else True
        if there and name in ("numpy", "__array__") and not options.get("force"):
            raise TypeError("can't convert a cuda tensor to numpy")
        named = (value for value in (*arguments, *options.values()) if isinstance(value, torch.device))
        target = CPU if name == "cpu" else next(named, None)
        if target not in (CPU, CUDA, torch.device("cuda")) or name in ("_parse_to", "device"):
            self.kernels.within_call = there
            result, self.kernels.within_call = function(*arguments, **options), False
            return result
        arguments, options = tree_map(
            lambda v: CPU if isinstance(v, torch.device) else v, (arguments, options)
        )
        result = function(*arguments, **options)
        if _is_there(result) == (target != CPU):
            return result
        moved = torch.empty_strided(result.shape, result.stride(), dtype=result.dtype, device=CPU).copy_(
            result
        )
        return moved if target == CPU else _put_there(moved)


@contextmanager
def pretend_gpu():
    with mock.patch("torch.cuda.is_available", return_value=True), _Kernels() as kernels, _Devices(kernels):
        yield
    _on_gpu.clear()
