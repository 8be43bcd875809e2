"""Fitting a run to the machine: precision, number of workers, threads and memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from fedvox.allocator import keep_freed_memory
from fedvox.errors import FedvoxError
from fedvox.models.core.family import Family
from fedvox.models.core.hardware import choose_device, choose_precision
from fedvox.recipe.schema import Recipe
from fedvox.speech.settings import Precision


def precision_of(recipe: Recipe, family: Family) -> Precision:
    """What the recipe's precision comes to on this machine."""
    return choose_precision(
        recipe.precision, choose_device(recipe.device), family.bfloat16_on_cpu(recipe.model)
    )


def worker_bytes(parameters: int, frozen: int) -> int:
    """A worker's memory before activations: PyTorch itself, and float32 copies of the model for the server's
    weights, the user's, a gradient, the running sum, two moments and one in passing. Frozen parameters
    are held once, and again in bfloat16 or in passing."""
    return 400_000_000 + 7 * 4 * parameters + 2 * 4 * frozen


def check_memory(recipe: Recipe, parameters: int, frozen: int) -> None:
    """Refuse a model whose copies alone cannot fit. The kernel would end the process without a word."""
    copies = 3 if recipe.mode == "central" else 5  # the fewest, whatever the optimizer
    copies += 0 if recipe.privacy.bands == "auto" else recipe.privacy.bands - 1
    needed, device, workers = 4 * (copies * parameters + frozen), choose_device(recipe.device), 1
    if device.type == "cuda":
        memory, place = torch.cuda.get_device_properties(device).total_memory, "the GPU"
    else:
        memory, place, workers = _memory_bytes(), "this machine", recipe.workers or 1
        needed = workers * (needed + 200_000_000)
    if needed > memory:
        raise FedvoxError(
            f"Training {parameters:,} parameters with workers={workers} needs at least {needed / 1e9:,.1f} "
            f"GB, and {place} has {memory / 1e9:,.1f} GB. Choose a smaller model, train a part of it with "
            "model.train, or lower workers."
        )


def _memory_bytes() -> int:
    """The machine's memory, or a container's share of it."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # Without a limit the file says "max".
        return min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def worker_count(recipe: Recipe, parameters: int, frozen: int = 0) -> int:
    """As asked; or one a GPU, or one a core as far as half of the memory goes, up to the cohort."""
    if choose_device(recipe.device).type == "cuda":
        available = torch.cuda.device_count()
        if (recipe.workers or 0) > available:
            raise FedvoxError(f"workers is {recipe.workers}, and there are {available} GPUs. Lower workers.")
    else:
        fitting = _memory_bytes() // 2 // worker_bytes(parameters, frozen)
        available = max(1, min(torch.get_num_threads(), fitting))
    return recipe.workers or min(available, recipe.cohort_size)


@contextmanager
def using_device(device: torch.device, threads: int) -> Iterator[None]:
    """Set this process up as a worker, and give the caller's threads and generator back afterwards."""
    keep_freed_memory()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        torch.set_num_threads(before)
