"""Safetensors files with a format version and a checksum, written atomically."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from torch import Tensor

from fedvox.errors import FedvoxError
from fedvox.files import OWNER_ONLY, check_format, disk_full, is_disk_full, replacing

FORMAT = 1


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    arrays = {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}
    text = json.dumps({"format": FORMAT})
    checksum = zlib.crc32(text.encode()) ^ _checksum(arrays)
    with replacing(path) as scratch:
        try:
            # A single metadata entry keeps the bytes repeatable: safetensors orders several at random.
            save_file(arrays, scratch, {"fedvox": f"{checksum:08x}{text}"})
        except SafetensorError as error:
            raise (
                disk_full(path) if is_disk_full(error) else FedvoxError(f"Cannot write {path}: {error}.")
            ) from None
        scratch.chmod(OWNER_ONLY)


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata()["fedvox"]
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
        intact = int(metadata[:8], 16) == zlib.crc32(metadata[8:].encode()) ^ _checksum(arrays)
    except FileNotFoundError:
        raise FedvoxError(f"{path} is missing. Restore it, or train again in a new folder.") from None
    except (SafetensorError, KeyError, TypeError, ValueError):
        intact = False
    if not intact:
        raise FedvoxError(f"{path} is corrupt. Restore it from a copy, or train again in a new folder.")
    check_format(path, json.loads(metadata[8:]), FORMAT)
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def digest(tensors: Mapping[str, Tensor]) -> str:
    """A short checksum that identifies a set of weights. It is not cryptographic."""
    arrays = {name: tensor.float().cpu().contiguous().numpy() for name, tensor in tensors.items()}
    return f"{_checksum(arrays):08x}"


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    checksum = 0
    for name in sorted(arrays):
        array = arrays[name]
        checksum = zlib.crc32(array.data, zlib.crc32(f"{name}{array.shape}{array.dtype}".encode(), checksum))
    return checksum
