"""A Hugging Face CTC model as a chain of stages."""

from functools import partial
from typing import Any

from torch import Tensor, nn

from fedvox.models.ctc.padding import attention_mask, convolved, zeroed_before_convolutions
from fedvox.models.huggingface.fast_conformer import conformer_stages
from fedvox.models.huggingface.stages import Stage, by_frame

# These share wav2vec 2.0's layout. The tests compare each chain with the model's own forward pass.
LAYERED = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat")


def stages_of(network: Any) -> list[Stage]:
    def signal(inputs: Tensor) -> Tensor:
        return inputs.squeeze(2) if network.main_input_name == "input_values" else inputs

    if network.config.model_type == "parakeet_ctc":
        return [*conformer_stages(network.encoder), Stage(network.ctc_head, [network.ctc_head])]
    if not hasattr(network, "lm_head"):
        return [Stage(lambda inputs: network(signal(inputs)).logits, list(network.children()))]
    base = network.base_model
    head = by_frame(
        lambda hidden: network.lm_head(network.dropout(hidden)), [network.dropout, network.lm_head]
    )
    if network.config.model_type in LAYERED:
        return [*_layered(base), head]
    return [Stage(lambda inputs: base(signal(inputs)).last_hidden_state, [base]), head]


def _layered(base: Any) -> list[Stage]:
    encoder = base.encoder
    norm_last = getattr(base.config, "do_stable_layer_norm", False)
    first, last = ([], [encoder.layer_norm]) if norm_last else ([encoder.layer_norm], [])
    first.append(encoder.dropout)
    adapters = [base.adapter] if getattr(base, "adapter", None) else []

    def convolve(samples: Tensor) -> Tensor:
        return base.feature_extractor(samples.squeeze(2)).transpose(1, 2)

    def embed(hidden: Tensor) -> Tensor:
        hidden = _first(base.feature_projection(hidden))
        return hidden + encoder.pos_conv_embed(hidden)

    def embed_padded(hidden: Tensor, frames: list[int]) -> tuple[Tensor, list[int]]:
        with zeroed_before_convolutions(encoder.pos_conv_embed, frames, hidden):
            return embed(hidden), frames

    def block(layer: nn.Module) -> Stage:
        def run(hidden: Tensor, mask: Tensor | None = None) -> Tensor:
            if base.config.model_type != "wavlm":
                return _first(layer(hidden, attention_mask=mask))
            # WavLM's blocks all use a table of relative positions that the first one holds.
            clips, frames, _ = hidden.shape
            bias = encoder.layers[0].attention.compute_bias(frames, frames).repeat(clips, 1, 1)
            spoken = None if mask is None else mask[:, 0, 0] == 0
            return _first(layer(hidden, attention_mask=spoken, position_bias=bias))

        def padded(hidden: Tensor, frames: list[int]) -> tuple[Tensor, list[int]]:
            return run(hidden, attention_mask(frames, hidden)), frames

        return Stage(run, [layer], droppable=True, padded=padded)

    return [
        Stage(convolve, [base.feature_extractor], padded=partial(convolved, base.feature_extractor)),
        Stage(embed, [base.feature_projection, encoder.pos_conv_embed], padded=embed_padded),
        *(by_frame(module, [module]) for module in first),
        *map(block, encoder.layers),
        *(by_frame(module, [module]) for module in last),
        *(Stage(module, [module]) for module in adapters),
    ]


def _first(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    return output[0] if isinstance(output, tuple) else output
