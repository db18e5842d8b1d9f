"""Random draws that leave torch's global generators to other threads."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_DRAWS = {
    "bernoulli", "bernoulli_", "exponential_", "kaiming_normal_", "kaiming_uniform_", "multinomial",
    "normal", "normal_", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like",
    "random_", "randperm", "uniform_",
}  # fmt: skip


class PrivateRandomness(TorchFunctionMode):
    """Within it, this thread's draws come from generators of its own."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.generators = {"cpu": torch.Generator(), device.type: torch.Generator(device)}

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function.__name__ in _DRAWS and kwargs.get("generator") is None:
            tensors = (v.device for v in (*args, *kwargs.values()) if isinstance(v, Tensor))
            device = torch.device(kwargs.get("device") or next(tensors, "cpu"))
            kwargs = kwargs | {"generator": self.generators[device.type]}
        return function(*args, **kwargs)
