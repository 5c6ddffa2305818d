"""A pretend accelerator, so that the code for a GPU runs where there is none.

Tensors stay on the CPU, and their storage is marked. As on a real device, they cannot be mixed
with others or read by NumPy; as on Apple's, there is no float64, and no gradient of torch's own
sampling or smooth resizing. It knows nothing of kernels, streams or memory.
"""

import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("xpu", 0)
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__", "equal"}
_SIZED_BY_VALUES = {"nonzero", "unique", "masked_select", "argwhere", "repeat_interleave"}
_UPLOADS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_INDEXING = {"__getitem__", "__setitem__", "index_put_", "index_put"}
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as"}
_WAITS = Counter()


@contextmanager
def waits():
    """Afterwards, by line of code, how often the host would have waited for the device."""
    _WAITS.clear()
    yield (counted := Counter())
    counted.update(_WAITS)


def is_there(value):
    return isinstance(value, Tensor) and hasattr(value.untyped_storage(), "is_there")


def _marked(value):
    if isinstance(value, Tensor):
        value.untyped_storage().is_there = True
        assert value.dtype != torch.float64, "float64 on the device"
    return value


def _names_it(value):
    return isinstance(value, torch.device | str) and str(value).startswith(DEVICE.type)


class Accelerator(TorchFunctionMode):
    def _wait(self, name):
        frame = sys._getframe()
        while frame.f_code.co_filename.startswith((__file__, str(Path(torch.__file__).parent))):
            frame = frame.f_back
        _WAITS[f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno} {name}"] += 1

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        leaves = tree_leaves((args, kwargs))
        there = [one for one in leaves if is_there(one)]
        if name == "__get__" and there:
            answers = {"device": DEVICE, "is_cpu": False}
            return answers.get(function.__self__.__name__, function(*args))
        if not there and not any(map(_names_it, leaves)):
            return function(*args, **kwargs)
        if name in ("to", "cpu", "type_as", *_UPLOADS):
            return self._moved(function, name, args, kwargs, leaves)
        here = [one for one in leaves if isinstance(one, Tensor) and one.ndim and not is_there(one)]
        if name in _INDEXING and is_there(args[0]):
            places = args[1] if isinstance(args[1], tuple) or _has_slices(args[1]) else [args[1]]
            is_mask = (getattr(one, "dtype", None) == torch.bool for one in places)
            if here or any(is_mask) or any(isinstance(one, list) for one in places):
                self._wait(name)
        else:
            assert not (there and here) or name in _MAY_MIX, f"{name} mixes devices"
        assert name not in ("numpy", "__array__"), "NumPy cannot read from the device"
        if there and there[0].requires_grad and torch.is_grad_enabled():
            assert name != "grid_sample" and not kwargs.get("antialias"), "it has no gradient"
        if name in _READS | _SIZED_BY_VALUES or (name == "where" and len(leaves) == 1):
            self._wait(name)
        if name == "_parse_to":
            return function(*args, **kwargs)
        return _each_marked(function(*args, **_on_cpu(kwargs)))

    def _moved(self, function, name, args, kwargs, leaves):
        source = args[1] if name == "new_tensor" else args[0]
        places = [one for one in leaves[1:] if isinstance(one, torch.device | str | Tensor)]
        if name == "new_tensor":
            places = [args[0]]
        goes = any(_names_it(p) or is_there(p) for p in places) if places else is_there(source)
        goes = goes and name != "cpu"
        result = function(*_on_cpu(args), **_on_cpu(kwargs))
        if goes != is_there(source):
            result = result.clone()
            if not (goes and kwargs.get("non_blocking")):
                self._wait(name)
        return _marked(result) if goes else result


def _has_slices(index):
    return isinstance(index, list) and any(isinstance(one, slice) for one in index)


def _on_cpu(arguments):
    return tree_map(lambda one: "cpu" if _names_it(one) else one, arguments)


def _each_marked(result):
    for one in tree_leaves(result):
        _marked(one)
    return result
