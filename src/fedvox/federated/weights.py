"""A model's trainable parameters as one flat float32 vector, and its buffers."""

import hashlib

import numpy as np
import torch
from torch import Tensor, nn


class FlatWeights:
    """Moves the parameters into one buffer, so that copying or subtracting all of them is one call."""

    def __init__(self, model: nn.Module) -> None:
        named = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
        self.parameters = list(named.values())
        self.sizes = {name: tensor.numel() for name, tensor in named.items()}
        self.flat = torch.cat([tensor.detach().reshape(-1).float() for tensor in self.parameters])
        for parameter, layer in zip(self.parameters, self.layers(self.flat), strict=True):
            parameter.data = layer

    def layers(self, flat: Tensor) -> list[Tensor]:
        """Views of any vector of this layout, shaped like the parameters."""
        parts = flat.split(list(self.sizes.values()))
        return [part.view(parameter.shape) for part, parameter in zip(parts, self.parameters, strict=True)]

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        """The same views, under the parameters' names."""
        return dict(zip(self.sizes, self.layers(flat), strict=True))


class Buffers:
    """A copy of a model's buffers. Left alone, BatchNorm's statistics would leak a user's data unnoised."""

    def __init__(self, model: nn.Module) -> None:
        self._copies = [
            (module, name, buffer.clone())
            for module in model.modules()
            for name, buffer in module.named_buffers(recurse=False)
        ]

    def restore(self) -> None:
        # By name, because a model may replace a buffer rather than change it.
        for module, name, initial in self._copies:
            setattr(module, name, initial.clone())


def keyed_rng(*key: str | int) -> np.random.Generator:
    """A generator that depends on `key` alone, such as (seed, round, speaker id)."""
    return np.random.default_rng(int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=16).digest()))


def seed_torch(rng: np.random.Generator, device: torch.device) -> None:
    """Seed the generators of the CPU and of `device`. `torch.manual_seed` would also seed all others."""
    seed = int(rng.integers(2**63))
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
