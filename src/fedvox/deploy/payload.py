"""Serialising tensors between server and node, so that the traffic does not reveal who took part."""

import secrets
from collections.abc import Mapping

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from safetensors import SafetensorError
from safetensors.numpy import load, save
from torch import Tensor

_MASK = 16  # bytes
_HEADER = 1024  # bytes allowed for each tensor's name and shape


class BadPayloadError(Exception):
    pass


def pack(tensors: Mapping[str, Tensor]) -> bytes:
    """Safetensors under a fresh random mask, which is sent along. It is not encryption.

    Flower does not upload content that the SuperLink holds already. Unmasked, the zeros of a node that drew
    no speaker would often be skipped, and the size of its traffic would show it.
    """
    mask = secrets.token_bytes(_MASK)
    arrays = {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}
    return mask + _masked(mask, save(arrays))


def unpack(data: bytes, like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors, if they are finite and have exactly the names, shapes and types of `like`."""
    if not _MASK < len(data) <= sum(tensor.nbytes + _HEADER for tensor in like.values()):
        raise BadPayloadError(f"it has {len(data):,} bytes")
    try:
        arrays = load(_masked(data[:_MASK], data[_MASK:]))
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise BadPayloadError("it holds no tensors") from None
    if arrays.keys() != like.keys():
        raise BadPayloadError("its tensors have other names")
    for name, expected in like.items():
        if arrays[name].shape != expected.shape or f"torch.{arrays[name].dtype}" != str(expected.dtype):
            raise BadPayloadError(f"{name} has another shape or type")
        if not np.isfinite(arrays[name]).all():
            raise BadPayloadError(f"{name} is not finite")
    return {name: torch.tensor(arrays[name], device=expected.device) for name, expected in like.items()}


def _masked(mask: bytes, data: bytes) -> bytes:
    return Cipher(algorithms.AES(mask), modes.CTR(bytes(16))).encryptor().update(data)
