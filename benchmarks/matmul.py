"""The best rate at which PyTorch multiplies matrices on this machine."""

import time
from concurrent.futures import ThreadPoolExecutor

import torch
from teams import CORES

from fedvox.training.machine import using_device

TRIALS = 5
TRIAL_SECONDS = 0.1


def matmul_rate(device: torch.device) -> float:
    """Operations a second: in bfloat16 on a GPU, and in float32 on all cores of a CPU.

    The cores try one product each as well as one together. The best trial counts, so that a disturbance
    cannot lower the rate and flatter a share of it.
    """
    if device.type == "cuda":
        return max(_rate(torch.randn(8192, 8192, dtype=torch.bfloat16, device=device)) for _ in range(TRIALS))
    rates = []
    for streams, threads in ((CORES, 1), (1, CORES)):
        with (
            using_device(device, threads),
            ThreadPoolExecutor(streams, initializer=torch.set_num_threads, initargs=(threads,)) as pool,
        ):
            for size in (512, 1024, 2048):
                matrices = [torch.randn(size, size) for _ in range(streams)]
                rates += [sum(pool.map(_rate, matrices)) for _ in range(TRIALS)]
    return max(rates)


def _rate(matrix: torch.Tensor) -> float:
    other, product = matrix.clone(), torch.zeros_like(matrix)
    started, products = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < TRIAL_SECONDS:
        torch.mm(matrix, other, out=product)[0, 0].item()  # Reading a value waits for a GPU.
        products += 1
    return products * 2 * len(matrix) ** 3 / seconds
