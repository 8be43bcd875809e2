"""The device that a model runs on, and the precision of its arithmetic."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import get_args

import torch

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


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # An older PyTorch cannot tell.
    capabilities: Mapping[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def choose_precision(setting: str, device: torch.device, also_on_cpu: bool) -> Precision:
    """Resolve `auto`. `also_on_cpu` is for pretrained models: our transformer's fast path needs float32."""
    if setting not in get_args(Precision):
        raise FedvoxError(f"There is no precision {setting!r}. Choose auto, float32 or bfloat16.")
    gains = has_bfloat16(device) and (also_on_cpu or device.type == "cuda")
    return "bfloat16" if setting == "bfloat16" or (setting == "auto" and gains) else "float32"


def computing_in(precision: Precision, device: torch.device) -> AbstractContextManager[object]:
    """Autocast to bfloat16, or else turn off any autocast that the caller has on."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")
