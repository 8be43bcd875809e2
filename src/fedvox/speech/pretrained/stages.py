"""A Hugging Face model as a chain of stages, so that it can be cut wherever training begins."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

# These share wav2vec 2.0's layout. The tests compare each chain with the model's own forward pass.
LAYERED = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat")


@dataclass(frozen=True)
class Stage:
    """From [clips, frames, channels] to the same, for clips of one length."""

    run: Callable[[Tensor], Tensor]
    modules: Sequence[nn.Module]
    droppable: bool = False


def stages_of(network: Any) -> list[Stage]:
    def signal(inputs: Tensor) -> Tensor:
        return inputs.squeeze(2) if network.main_input_name == "input_values" else inputs

    if not hasattr(network, "lm_head"):
        return [Stage(lambda inputs: network(signal(inputs)).logits, list(network.children()))]
    base = network.base_model
    head = Stage(lambda hidden: network.lm_head(network.dropout(hidden)), [network.dropout, network.lm_head])
    if network.config.model_type in LAYERED:
        return [*_layered(base), head]
    return [Stage(lambda inputs: base(signal(inputs)).last_hidden_state, [base]), head]


def run_stages(stages: Sequence[Stage], clips: Sequence[Tensor]) -> list[Tensor]:
    """Each clip's output. Only clips of one length share a batch, so nothing is ever padded.

    Group-norm models take no attention mask, and padding would change what they write.
    """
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


def _layered(base: Any) -> list[Stage]:
    encoder = base.encoder
    norm_last = getattr(base.config, "do_stable_layer_norm", False)
    first, last = ([], [encoder.layer_norm]) if norm_last else ([encoder.layer_norm], [])
    first.append(encoder.dropout)
    last += [base.adapter] if getattr(base, "adapter", None) else []

    def convolve(samples: Tensor) -> Tensor:
        return base.feature_extractor(samples.squeeze(2)).transpose(1, 2)

    def embed(hidden: Tensor) -> Tensor:
        hidden = _first(base.feature_projection(hidden))
        return hidden + encoder.pos_conv_embed(hidden)

    def block(layer: nn.Module) -> Stage:
        if base.config.model_type != "wavlm":
            return Stage(lambda hidden: _first(layer(hidden)), [layer], droppable=True)

        def with_positions(hidden: Tensor) -> Tensor:
            """WavLM's blocks all use a table of relative positions that the first one holds."""
            clips, frames, _ = hidden.shape
            bias = encoder.layers[0].attention.compute_bias(frames, frames).repeat(clips, 1, 1)
            return _first(layer(hidden, position_bias=bias))

        return Stage(with_positions, [layer], droppable=True)

    return [
        Stage(convolve, [base.feature_extractor]),
        Stage(embed, [base.feature_projection, encoder.pos_conv_embed]),
        *(Stage(module, [module]) for module in first),
        *map(block, encoder.layers),
        *(Stage(module, [module]) for module in last),
    ]


def _first(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    return output[0] if isinstance(output, tuple) else output
