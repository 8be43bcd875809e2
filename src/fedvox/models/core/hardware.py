"""The device that a model runs on, the precision of its arithmetic, and moving arrays there."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import get_args

import numpy as np
import torch
from torch import Tensor, nn

from fedvox.errors import FedvoxError
from fedvox.speech.settings import Precision


def choose_device(setting: str = "auto", local_rank: int = 0) -> torch.device:
    if setting == "cuda" and not torch.cuda.is_available():
        raise FedvoxError(
            "device is cuda, and PyTorch finds no GPU. Set device=cpu, or install a CUDA build of torch."
        )
    if setting == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", local_rank)


def cpu_capabilities() -> Mapping[str, object]:
    """The processor's name and instruction sets. An older PyTorch cannot tell them."""
    return getattr(torch.cpu, "get_capabilities", dict)()


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # On a CPU PyTorch has fast bfloat16 products only through oneDNN, and on Arm that needs the Arm Compute
    # Library. Its builds for macOS have neither, so an Apple M2 has the instructions and gains nothing.
    capabilities, onednn = cpu_capabilities(), torch.backends.mkldnn
    if capabilities.get("bf16"):
        return bool(onednn.is_available() and onednn.is_acl_available())
    return bool(onednn.is_available() and (capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")))


def choose_precision(setting: str, device: torch.device, also_on_cpu: bool) -> Precision:
    """Resolve `auto`. `also_on_cpu` says whether the work gains from bfloat16 on a CPU too."""
    if setting not in get_args(Precision):
        raise FedvoxError(f"There is no precision {setting!r}. Choose auto, float32 or bfloat16.")
    gains = has_bfloat16(device) and (also_on_cpu or device.type == "cuda")
    return "bfloat16" if setting == "bfloat16" or (setting == "auto" and gains) else "float32"


def computing_in(precision: Precision, device: torch.device) -> AbstractContextManager[object]:
    """Autocast to bfloat16, or else turn off any autocast that the caller has on.

    On a GPU this also turns cuDNN's attention off for the process. It builds a plan for each new shape, which
    can take a second, and batches of speech seldom share a shape.
    """
    if device.type == "cuda":
        torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


def as_computed(tensor: torch.Tensor) -> torch.Tensor:
    """Round it once, where autocast would do so for every product that it enters."""
    kind = tensor.device.type
    return tensor.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else tensor


def written_out(function: type[torch.autograd.Function], first: Tensor, *others: object) -> Tensor:
    """Apply a function that does its own casts. It is first given the dtype that its products should have."""
    if not torch.is_autocast_enabled(kind := first.device.type):
        return function.apply(first.dtype, first, *others)
    with torch.autocast(kind, enabled=False):
        return function.apply(torch.get_autocast_dtype(kind), first, *others)


def leaves_cores_idle(device: torch.device) -> bool:
    """Whether training on the device leaves the host's cores free for other work."""
    return device.type != "cpu"


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy through pinned memory, so that the host does not wait for a GPU."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
