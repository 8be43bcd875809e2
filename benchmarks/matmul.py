"""The best rates at which PyTorch multiplies matrices on this machine."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from launch import CORES, arrangements
from torch import Tensor

from fedvox.models.core.cpu_products import HAS_BOTH_LIBRARIES, onednn_linear
from fedvox.models.core.hardware import has_bfloat16
from fedvox.training.setup.machine import using_device

TRIALS = 3
TRIAL_SECONDS = 0.05

Multiply = Callable[[Tensor, Tensor], Tensor]


def matmul_gflops(device: torch.device) -> dict[str, float]:
    """The rate of a GPU, or of all cores of a CPU, with each matmul kernel. The largest is the limit.

    The best trial counts, so that a disturbance cannot lower the rate and flatter a share of it.
    """
    kernels: dict[str, tuple[Multiply, torch.dtype]] = {"float32": (torch.mm, torch.float32)}
    if device.type == "cpu" and HAS_BOTH_LIBRARIES:
        kernels["float32_onednn"] = onednn_linear, torch.float32
    if has_bfloat16(device):
        kernels["bfloat16"] = torch.mm, torch.bfloat16
    return {name: _best(multiply, dtype, device) / 1e9 for name, (multiply, dtype) in kernels.items()}


def _best(multiply: Multiply, dtype: torch.dtype, device: torch.device) -> float:
    """The best FLOPS, trying both a separate product on each core and one product on all cores."""
    on_gpu, rates = device.type == "cuda", []
    for streams, threads in arrangements(1 if on_gpu else CORES):
        with (
            using_device(device, threads),
            ThreadPoolExecutor(streams, initializer=torch.set_num_threads, initargs=(threads,)) as pool,
        ):
            for size in (8192,) if on_gpu else (512, 1024, 1536):
                matrices = [torch.randn(size, size, dtype=dtype, device=device) for _ in range(streams)]
                rates += [sum(pool.map(partial(_rate, multiply), matrices)) for _ in range(TRIALS)]
    return max(rates)


def _rate(multiply: Multiply, matrix: Tensor) -> float:
    other = matrix.clone()
    started, products = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < TRIAL_SECONDS:
        multiply(matrix, other)[0, 0].item()  # Reading a value waits for a GPU.
        products += 1
    return products * 2 * len(matrix) ** 3 / seconds
