"""Where to compute, and in which precision."""

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from layerwise.errors import InputError

# Below this many multiplications a step, casting costs more than bfloat16 saves.
BFLOAT16_WORK = 1.5e7


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        name = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    kind = str(name).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {name!r}.")
    if kind == "cuda" and not torch.cuda.is_available():
        raise InputError(f"device={name!r} was asked for, but PyTorch finds no CUDA GPU here.")
    return torch.empty(0, device=name).device


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the processor multiplies bfloat16 itself. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@functools.cache
def blas_is_narrow() -> bool:
    """MKL leaves AMD's AVX-512 unused, where the convolution library uses it."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_f")) and "AMD" in str(capabilities.get("cpu_name"))


def precision(device: torch.device, work: float) -> torch.autocast:
    """The context for steps of `work` multiplications each. Weights stay float32."""
    enabled = work >= BFLOAT16_WORK and has_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def warm_allocator() -> None:
    """Free one large block, after which glibc reuses smaller ones rather than map them afresh.

    A step's activations otherwise page-fault every time, which takes a third of the step.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


def device_of(module: nn.Module) -> torch.device:
    tensors = itertools.chain(module.parameters(), module.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def in_parallel(work: Callable[[slice], None], count: int, least: int) -> None:
    """Share `count` items among as many threads as torch uses, with at least `least` for each.

    Numba's own parallel loops would load a second OpenMP runtime, and do not survive a fork.
    """
    threads = max(1, min(torch.get_num_threads(), count // least))
    size = -(-count // threads)
    if threads == 1:
        work(slice(0, count))
        return
    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(work, slice(i, i + size)) for i in range(size, count, size)]
        work(slice(0, size))
        for other in others:
            other.result()


def runs_compiled(values: torch.Tensor, least_rows: int) -> bool:
    """Whether a Numba kernel may stand in for torch's operations: no tracer could follow it."""
    is_watched = torch.is_grad_enabled() or torch.jit.is_tracing()
    return not is_watched and values.is_cpu and len(values) >= least_rows
