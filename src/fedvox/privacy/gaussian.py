"""Gaussian noise from a cryptographic generator."""

import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from torch import Tensor

from fedvox.privacy.key import Key

_CHUNK = 1 << 16  # coordinates that one thread draws at a time. It is even; the noise does not depend on it.


@dataclass(frozen=True)
class DrawnAhead(Key):
    """A key whose normals for one round are being drawn on all cores, while a GPU trains the cohort."""

    normals: Mapping[tuple[int, int], Future[Tensor]] = field(repr=False)  # by round and layer

    @classmethod
    def start(cls, key: Key, round_number: int, sizes: Mapping[int, int]) -> Self:
        """`sizes` are by layer. The normals take 8 bytes a coordinate."""
        background, cores = ThreadPoolExecutor(1), os.cpu_count() or 1
        normals = {
            (round_number, layer): background.submit(_whole_layer, key, round_number, layer, size, cores)
            for layer, size in sizes.items()
        }
        background.shutdown(wait=False)
        return cls(key.secret, normals)


def add_noise(values: Tensor, deviation: float, key: Key, round_number: int, layer: int) -> None:
    """Add independent N(0, deviation²) noise to a flat tensor, in place.

    The bits are AES-256 in counter mode under a key of this round and layer alone. Box-Muller turns two
    53-bit uniforms into two normals, which reach 8.57 deviations. They are added in float64 and the sum is
    rounded once, so the gaps between possible noise values are far finer than the result can show.
    """

    def add(part: slice, normals: Tensor) -> None:
        values[part] = normals.to(values.device, non_blocking=True).mul(deviation).add_(values[part])

    if isinstance(key, DrawnAhead):
        add(slice(None), key.normals[round_number, layer].result())
    elif values.is_cpu:
        _draw(key, round_number, layer, len(values), torch.get_num_threads(), add)
    else:  # in one transfer
        add(slice(None), _whole_layer(key, round_number, layer, len(values), torch.get_num_threads()))


def _whole_layer(key: Key, round_number: int, layer: int, size: int, threads: int) -> Tensor:
    normals = torch.empty(size, dtype=torch.float64, pin_memory=torch.cuda.is_initialized())
    _draw(key, round_number, layer, size, threads, normals.__setitem__)
    return normals


def _draw(
    key: Key, round_number: int, layer: int, size: int, threads: int, use: Callable[[slice, Tensor], None]
) -> None:
    """Give `use` each part of a layer's standard normals. One block of the cipher makes one pair."""
    cipher = algorithms.AES(key.derive(f"noise/{layer}", round_number))

    def draw_chunk(first: int) -> None:
        count = min(_CHUNK, size - first)
        stream = Cipher(cipher, modes.CTR((first // 2).to_bytes(16, "big"))).encryptor()
        pairs = np.frombuffer(stream.update(bytes(16 * ((count + 1) // 2))), "<u8").reshape(-1, 2)
        whole = torch.from_numpy(np.ascontiguousarray(pairs.T >> np.uint64(11)).view(np.int64))
        length, angle = whole.double().add_(1).mul_(2.0**-53)  # in (0, 1]
        length.log_().mul_(-2).sqrt_()
        angle.mul_(2 * math.pi)
        normals = torch.stack([angle.cos().mul_(length), angle.sin_().mul_(length)], dim=1)
        use(slice(first, first + count), normals.view(-1)[:count])

    firsts = range(0, size, _CHUNK)
    if threads == 1 or len(firsts) < 2:
        for first in firsts:
            draw_chunk(first)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(torch.no_grad()(draw_chunk), firsts))
