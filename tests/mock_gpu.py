"""A stand-in for a GPU, which checks where tensors are while computing everything on the CPU.

It refuses what CUDA would: mixing the two devices, and reading the GPU's memory as NumPy's. It also
counts the calls that would make the host wait.
"""

import contextlib
import traceback
from collections import Counter
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
_WAITS = {"item", "tolist", "nonzero", "unique", "__bool__", "__int__", "__float__", "__index__"}
_EITHER = {
    "copy_",
    "_has_compatible_shallow_copy_type",
    "view_as",
    "expand_as",
    "_ctc_loss",
    "ctc_loss",
}


def is_on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _placed(result, on_gpu):
    for tensor in tree_leaves(result):
        if isinstance(tensor, torch.Tensor):
            tensor.untyped_storage().on_gpu = on_gpu
    return result


def _names_gpu(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class MockGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = Counter()  # By the line of ours that caused each.

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        on_gpu = any(map(is_on_gpu, tensors))
        if name in ("__get__", "__set__"):
            return self._attribute(function, args, on_gpu)
        if name == "_parse_to":
            return function(*args, **kwargs)
        places = [
            v
            for v in (*args, kwargs.get("device"))
            if isinstance(v, torch.device) or _names_gpu(v) or (isinstance(v, str) and v == "cpu")
        ]
        if name == "to" and isinstance(args[-1], torch.Tensor) and len(args) > 1:
            places = [GPU if is_on_gpu(args[-1]) else "cpu"]
        if name == "cpu" or (places and name != "device"):
            wanted = name != "cpu" and _names_gpu(places[0])
            kwargs |= {"device": "cpu"} if _names_gpu(kwargs.get("device")) else {}
            result = function(*("cpu" if _names_gpu(v) else v for v in args), **kwargs)
            if name in ("cpu", "to") and is_on_gpu(args[0]) != wanted:
                self._wait()
                result = result.clone()
            return _placed(result, wanted)
        if on_gpu:
            self._check(name, args, kwargs, tensors)
        result = function(*args, **kwargs)
        return _placed(result, True) if on_gpu and name not in _EITHER - {"ctc_loss"} else result

    def _attribute(self, function, args, on_gpu):
        name, result = function.__self__.__name__, function(*args)
        if on_gpu and name in ("device", "is_cpu"):
            return GPU if name == "device" else False
        return _placed(result, True) if on_gpu else result

    def _check(self, name, args, kwargs, tensors):
        if name == "__array__" or (name == "numpy" and not kwargs.get("force")):
            raise TypeError("A tensor on the GPU was read as a NumPy array.")
        is_indexing = name in ("__getitem__", "__setitem__")
        mixed = [args[0], *args[2:]] if is_indexing else tensors
        if name not in _EITHER and any(
            isinstance(t, torch.Tensor) and t.ndim and not is_on_gpu(t) for t in mixed
        ):
            raise RuntimeError(f"{name} got tensors on both devices.")
        masks = [
            t
            for t in tree_leaves(args[1:2])
            if isinstance(t, torch.Tensor) and t.dtype == torch.bool
        ]
        if name in _WAITS or name in ("numpy", "new_tensor") or (is_indexing and masks):
            self._wait()

    def _wait(self):
        frames = [
            f for f, _ in traceback.walk_stack(None) if "layerwise" in f.f_globals["__name__"]
        ]
        if any(frame.f_code.co_name == "_take_step" for frame in frames):
            self.waits[f"{frames[0].f_globals['__name__']}:{frames[0].f_lineno}"] += 1


@contextlib.contextmanager
def mock_gpu():
    generator = torch.Generator()
    answers = {
        "is_available": lambda: True,
        "is_bf16_supported": lambda **_: False,
        "mem_get_info": lambda _: (2**34, 2**34),
        "default_generators": [generator],
        "get_rng_state": lambda _: generator.get_state(),
        "set_rng_state": lambda *_: None,
        "device": lambda _: contextlib.nullcontext(),
    }
    fork, on_cpu = torch.random.fork_rng, torch.Generator
    with (
        mock.patch.multiple(torch.cuda, **answers),
        mock.patch.object(torch.random, "fork_rng", side_effect=lambda _: fork([])),
        mock.patch.object(torch, "Generator", side_effect=lambda *_: on_cpu()),
        MockGpu() as mode,
    ):
        yield mode
