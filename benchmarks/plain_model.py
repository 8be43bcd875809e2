"""The baseline: fedvox's architecture in plain PyTorch, with padded batches and fused attention."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from workloads import SEED, Workload

from fedvox.audio.log_mel import BINS
from fedvox.models.core.ctc import ctc_loss, run_model
from fedvox.models.core.objective import Batch
from fedvox.models.transformer.front import FRAME_SECONDS, KERNEL, STRIDE
from fedvox.models.transformer.model import Transformer
from fedvox.speech.settings import ModelSettings

TOLERANCE = 5e-3  # In float32 the gradients of clips of several seconds differ by a few parts in 10,000.


class Padded(NamedTuple):
    features: Tensor  # [utterances, 80, longest]
    real: Tensor  # [utterances, longest]: False for padding
    targets: Tensor  # end to end
    # On the host, where the CTC loss wants them.
    frames: list[int]
    target_lengths: list[int]

    @classmethod
    def of(cls, batch: Batch, device: torch.device) -> Self:
        clips = torch.from_numpy(batch.features).split(batch.lengths)
        features = nn.utils.rnn.pad_sequence(list(clips), batch_first=True).mT.contiguous()
        real = torch.arange(max(batch.lengths)) < torch.tensor(batch.lengths)[:, None]
        targets = torch.from_numpy(np.concatenate(batch.targets))
        frames = real[:, ::STRIDE].sum(1).tolist()
        tensors = (tensor.to(device) for tensor in (features, real, targets))
        return cls(*tensors, frames, [len(target) for target in batch.targets])


class PlainTransformer(nn.Module):
    def __init__(self, original: Transformer) -> None:
        """Takes the settings and weights of `original`."""
        super().__init__()
        settings = self.settings = original.settings
        self.input = nn.ParameterDict({"gain": torch.ones(1), "bias": torch.zeros(1)})
        self.convolution = nn.Conv1d(BINS, 2 * settings.width, KERNEL, STRIDE, padding=KERNEL // 2)
        self.blocks = nn.ModuleList(PlainBlock(settings) for _ in range(settings.blocks))
        self.norm = nn.LayerNorm(settings.width)
        self.output = nn.Linear(settings.width, original.outputs)
        rates = 30 * 10000 ** (-torch.arange(0, settings.width, 2) / settings.width)
        self.register_buffer("rates", rates, persistent=False)
        self.load_state_dict(_in_plain_layout(original.state_dict()))

    def forward(self, features: Tensor, real: Tensor, kept: Iterable[int]) -> Tensor:
        """Training's logits [utterances, frames, outputs], through the blocks in `kept` alone."""
        features = (features * self.input["gain"] + self.input["bias"]) * real[:, None]
        hidden = functional.glu(self.convolution(features), dim=1).mT.contiguous()
        real = real[:, ::STRIDE]
        hidden = functional.dropout(hidden, self.settings.dropout) + self._positions(real)
        mask = real[:, None, None].contiguous()
        for number in kept:
            hidden = self.blocks[number](hidden, mask)
        return self.output(self.norm(hidden))

    def loss(self, batch: Padded, kept: Iterable[int]) -> Tensor:
        log_probs = self(batch.features, batch.real, kept).log_softmax(-1, torch.float32).transpose(0, 1)
        blank = log_probs.shape[-1] - 1
        total = functional.ctc_loss(
            log_probs, batch.targets, batch.frames, batch.target_lengths, blank, "sum", zero_infinity=True
        )
        return total / len(batch.frames)

    def _positions(self, real: Tensor) -> Tensor:
        middles = (real.sum(1, keepdim=True) - 1) / 2
        shifts = torch.empty_like(middles).uniform_(-1, 1) * self.settings.position_shift
        seconds = (torch.arange(real.shape[1], device=real.device) - middles) * FRAME_SECONDS + shifts
        angles = seconds[..., None] * self.rates
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(2)


class PlainBlock(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.heads, self.dropout = settings.heads, settings.dropout
        self.attention_norm = nn.LayerNorm(settings.width)
        self.attention_qkv = nn.Linear(settings.width, 3 * settings.width, bias=False)
        self.attention_out = nn.Linear(settings.width, settings.width, bias=False)
        self.mlp_norm = nn.LayerNorm(settings.width)
        self.mlp_in = nn.Linear(settings.width, settings.mlp, bias=False)
        self.mlp_out = nn.Linear(settings.mlp, settings.width, bias=False)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        qkv = self.attention_qkv(self.attention_norm(hidden)).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind()
        mixed = functional.scaled_dot_product_attention(query, key, value, mask, self.dropout)
        hidden = hidden + self.attention_out(mixed.transpose(1, 2).flatten(2))
        inner = self.mlp_in(self.mlp_norm(hidden)).relu()
        return hidden + self.mlp_out(functional.dropout(inner, self.dropout))


def check_same_function(workload: Workload) -> float:
    """The largest relative difference between the two models' logits, loss and gradients, on one user.

    Randomness is off, and two blocks stand for all. Exits if the models differ by more than rounding.
    """
    changes = {"blocks": 2, "dropout": 0.0, "layer_drop": 0.0, "position_shift": 0.0}
    torch.manual_seed(SEED)
    ours = Transformer(workload.model.model_copy(update=changes))
    for parameter in ours.parameters():
        if parameter.ndim == 1:  # Gains of 1 and biases of 0 would hide a misplaced one.
            parameter.data += 0.1 * torch.randn_like(parameter)
    plain, batch = PlainTransformer(ours), workload.batch(0)
    padded = Padded.of(batch, torch.device("cpu"))
    logits, frames = run_model(ours, batch.features, batch.lengths, np.random.default_rng(SEED))
    loss, plain_loss = ctc_loss(logits, frames, batch.targets), plain.loss(padded, range(2))
    (loss + plain_loss).backward()
    plain_logits = plain(padded.features, padded.real, range(2))[padded.real[:, ::STRIDE]]
    gradients = _in_plain_layout({name: tensor.grad for name, tensor in ours.named_parameters()})
    pairs = [(logits, plain_logits), (loss, plain_loss)]
    pairs += [(gradients[name], tensor.grad) for name, tensor in plain.named_parameters()]
    difference = torch.stack([(one - other).norm() / other.norm() for one, other in pairs]).max().item()
    if not difference < TOLERANCE:
        raise SystemExit(f"The plain model differs from fedvox's by {difference:.2g}. Make them agree.")
    return difference


def _in_plain_layout(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return tensors | {"convolution.weight": tensors["convolution.weight"].view(-1, KERNEL, BINS).mT}
