"""A Hugging Face model as a chain of stages. Those below the first trainable one are run once, and cached."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedvox.audio.reading import SAMPLE_RATE
from fedvox.models.core import padding
from fedvox.models.core.hardware import computing_in, device_of
from fedvox.models.huggingface.faster_layers import FasterLayers
from fedvox.speech.augment import spec_augment
from fedvox.speech.extractor import Extractor
from fedvox.speech.settings import AugmentSettings, Precision


@dataclass(frozen=True)
class Stage:
    """From [clips, frames, channels] to the same, for clips of one length."""

    run: Callable[[Tensor], Tensor]
    modules: Sequence[nn.Module]
    droppable: bool = False
    # The same for clips [frames, channels] of any lengths, where that is faster than a pass for each length.
    ragged: Callable[[Sequence[Tensor]], Sequence[Tensor]] | None = None
    # The same for a padded batch and its clips' frames, with a result that the padding does not change.
    padded: Callable[[Tensor, list[int]], tuple[Tensor, list[int]]] | None = None


def by_frame(run: Callable[[Tensor], Tensor], modules: Sequence[nn.Module]) -> Stage:
    """A stage that sees each frame by itself."""
    return Stage(run, modules, padded=lambda hidden, frames: (run(hidden), frames))


def run_stages(stages: Sequence[Stage], clips: Sequence[Tensor]) -> list[Tensor]:
    """Each clip's output, which is the same whatever clips are beside it.

    transformers' own padding would not do: group-norm models take no attention mask, and write otherwise.
    """
    pads = len(clips) > 1 and padding.gains_from_padding(clips[0].device)
    for (ragged, padded), group in groupby(stages, lambda stage: (stage.ragged, pads and bool(stage.padded))):
        clips = ragged(clips) if ragged else (_run_padded if padded else _run_by_length)(list(group), clips)
    return list(clips)


def _run_padded(stages: Sequence[Stage], clips: Sequence[Tensor]) -> list[Tensor]:
    hidden, frames = nn.utils.rnn.pad_sequence(list(clips), batch_first=True), list(map(len, clips))
    for stage in stages:
        assert stage.padded
        hidden, frames = stage.padded(hidden, frames)
    return [output[:count] for output, count in zip(hidden, frames, strict=True)]


def _run_by_length(stages: Sequence[Stage], clips: Sequence[Tensor]) -> list[Tensor]:
    by_length = defaultdict(list)
    for number, clip in enumerate(clips):
        by_length[len(clip)].append(number)
    outputs = list(clips)
    for numbers in by_length.values():
        hidden = torch.stack([clips[number] for number in numbers])
        for stage in stages:
            hidden = stage.run(hidden)
        for number, output in zip(numbers, hidden, strict=True):
            outputs[number] = output
    return outputs


SHORTEST = SAMPLE_RATE // 10  # samples. A shorter clip is padded, or the convolutions would give no frame.
_HALF = torch.finfo(torch.float16).max
# Beside the weights and the modules' descriptions, these settings decide what the stages compute.
_ARITHMETIC = ("num_attention_heads", "num_buckets", "max_bucket_distance", "position_embeddings_type")


class FrozenEncoder(Extractor):
    """The model's own preprocessor, and then `stages`, which may be none."""

    def __init__(
        self, network: Any, preprocessor: Any, stages: Sequence[Stage], precision: Precision
    ) -> None:
        self._network, self._preprocessor, self._stages = network, preprocessor, stages
        self._precision, self._faster_layers = precision, FasterLayers()

    @cached_property
    def key(self) -> str:
        """A digest of weights and settings, so that all runs from one seed model share their features."""
        modules = nn.ModuleList(module for stage in self._stages for module in stage.modules)
        config, preprocessor = self._network.config, self._preprocessor.to_dict()
        preprocessor.pop("processor_class", None)
        # Dropout is off in a frozen part, so its rate must not matter.
        parts = [repr(each) for each in modules.modules() if not (list(each.children()) or _is_dropout(each))]
        settings = [getattr(config, name, None) for name in _ARITHMETIC]
        digest = hashlib.sha256(repr((parts, settings, sorted(preprocessor.items()))).encode())
        for tensor in modules.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        rounding = " bfloat16" if self._stages and self._precision == "bfloat16" else ""
        return f"pretrained 1 {digest.hexdigest()}{rounding}"

    @cached_property
    def shape(self) -> tuple[float, int]:
        # The convolutions lose a few frames at the ends, so the rate is a difference, over 0.4 s.
        noise = np.random.default_rng(0).standard_normal(2 * SAMPLE_RATE // 5 + SHORTEST, np.float32)
        short, long = self.extract([noise[:SHORTEST], noise])
        return 2.5 * (len(long) - len(short)), long.shape[1]

    @property
    def dtype(self) -> type[np.floating]:
        return np.float16 if self._stages else np.float32

    def extract(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        outputs = self._encode(clips)
        if self._stages:
            outputs = [each.float().clamp(-_HALF, _HALF).half() for each in outputs]
        return [each.contiguous().cpu().numpy() for each in outputs]

    def plain(self, features: np.ndarray) -> np.ndarray:
        return features

    def varied(
        self,
        features: np.ndarray,
        seconds: float,
        augment: AugmentSettings,
        masks: bool,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Our masks stand in for those of transformers, which fail on a clip shorter than one mask, draw
        from NumPy's global generator, and need `masked_spec_embed`, which many checkpoints lack."""
        if masks:
            spec_augment(self._spoken(features, seconds), augment, rng, self.shape[0])
        return features

    def _spoken(self, features: np.ndarray, seconds: float) -> np.ndarray:
        """A view of the frames that are not padding."""
        return features

    def _encode(self, clips: Sequence[np.ndarray]) -> list[Tensor]:
        device = device_of(self._network)
        # A preprocessor may use PyTorch, and a spectrum in bfloat16 has only two or three digits.
        with computing_in("float32", torch.device("cpu")):
            inputs = [torch.from_numpy(self._preprocessed(samples)) for samples in clips]
        if not self._stages:
            return inputs
        # Some models draw random numbers even in evaluation, and a cached clip would skip those draws.
        with (
            torch.no_grad(),
            torch.random.fork_rng([]),
            computing_in(self._precision, device),
            self._faster_layers,
        ):
            return run_stages(self._stages, [each.to(device) for each in inputs])

    def _preprocessed(self, samples: np.ndarray, **options: Any) -> np.ndarray:
        samples = np.pad(samples, (0, max(0, SHORTEST - len(samples))))
        found = self._preprocessor(samples, sampling_rate=SAMPLE_RATE, return_tensors="np", **options)
        inputs = found[self._network.main_input_name][0]
        return np.ascontiguousarray(inputs, np.float32).reshape(len(inputs), -1)


def _is_dropout(module: nn.Module) -> bool:
    return "Dropout" in type(module).__name__
