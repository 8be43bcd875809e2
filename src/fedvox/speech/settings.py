"""The `model`, `augment` and `cache` sections of a recipe."""

import unicodedata
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from fedvox.text import PAPER_ALPHABET, normalise

Precision = Literal["auto", "float32", "bfloat16"]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ModelSettings(_Section):
    """The defaults are the paper's model."""

    architecture: str = Field(
        default="transformer", description="`transformer`, or your own class as module:Name."
    )
    alphabet: str = Field(default=PAPER_ALPHABET, description="The symbols that the model can write.")
    language: str | None = Field(
        default=None, description="The language of a multilingual seed model. By default the manifest's."
    )
    width: int = Field(
        default=768, ge=2, le=16384, multiple_of=2, description="Channels of the residual stream."
    )
    blocks: int = Field(default=36, ge=1, le=1024, description="Transformer blocks.")
    heads: int = Field(default=4, ge=1, description="Attention heads.")
    mlp: int = Field(default=3072, ge=1, le=65536, description="Hidden channels of each MLP.")
    norm: Literal["pre", "post"] = Field(
        default="pre", description="LayerNorm before or after each sub-block."
    )
    dropout: float = Field(
        default=0.3, ge=0, lt=1, description="After the convolution, in attention and in the MLP."
    )
    layer_drop: float = Field(default=0.3, ge=0, lt=1, description="Chance that a batch skips a block.")
    position_shift: float = Field(
        default=30.0, ge=0, description="Largest CAPE shift in training, in seconds."
    )
    train: tuple[str, ...] = Field(
        default=("all",),
        min_length=1,
        description="`all`, `head`, `top:N`, `biases`, `norms`, `encoder`, `lora`, or patterns of names.",
    )
    lora_rank: int = Field(default=8, ge=1, le=4096, description="Rank of LoRA's adapters.")
    generalised_cross_entropy: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="Whisper: weigh each token's gradient by its probability to this power.",
    )
    keep_blocks: int | None = Field(
        default=None, ge=1, description="Keep only this many of a pretrained model's lowest blocks."
    )
    vocabulary: tuple[str, ...] | None = Field(
        default=None,
        min_length=1,
        max_length=10_000,
        description="Give a pretrained model a new head that writes only these public words.",
    )

    @property
    def depth(self) -> int:
        return self.keep_blocks or self.blocks

    @field_validator("train", "vocabulary", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        """`a,b` is short for [a, b]."""
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("vocabulary")
    @classmethod
    def _distinct_words(cls, words: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if words is None:
            return None
        if found := tuple(dict.fromkeys(normalise(" ".join(words), None).split())):
            return found
        raise ValueError("model.vocabulary holds no word")

    @field_validator("alphabet")
    @classmethod
    def _distinct_with_space(cls, alphabet: str) -> str:
        return "".join(dict.fromkeys(" " + unicodedata.normalize("NFC", alphabet)))

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads {self.heads}")
        return self


# A seed model's weights fix these. The other settings only affect training.
SHAPE_SETTINGS = ("architecture", "alphabet", "width", "blocks", "heads", "mlp", "norm")
# These say what one run does with its seed, so a later run does not inherit them.
RUN_SETTINGS = ("train", "lora_rank", "generalised_cross_entropy", "keep_blocks", "vocabulary")
MIN_CONFIDENCE = 0.5  # of a label that is kept
SELF = "self"  # the `data.teacher` that stands for the student
PRETRAINED = "huggingface"  # the `architecture` of a pretrained seed


class AugmentSettings(_Section):
    """The defaults are the paper's SpecAugment."""

    frequency_masks: int = Field(default=2, ge=0, le=100, description="SpecAugment masks across mel bins.")
    frequency_width: int = Field(default=30, ge=1, le=80, description="Each is narrower than this many bins.")
    time_masks: int = Field(default=10, ge=0, le=100, description="SpecAugment masks across time.")
    time_width: int = Field(default=50, ge=1, description="Each is narrower than this many frames.")
    time_share: float = Field(
        default=0.1, ge=0, le=1, description="And narrower than this share of the clip."
    )
    start: int = Field(default=0, ge=0, description="Rounds to train before SpecAugment begins.")
    voice: float = Field(
        default=0.0, ge=0, le=1, description="Chance of a random pace, vocal tract and microphone."
    )
    room: float = Field(
        default=0.0, ge=0, le=1, description="Chance of random silence around a clip, echo and noise."
    )
    speed: float = Field(
        default=0.0, ge=0, le=0.5, description="Play the audio up to this share faster or slower."
    )
    snr: float | None = Field(
        default=None,
        ge=-20,
        le=100,
        description="Add white noise at an SNR from this many dB to 15 more.",
    )
    packing: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="The share of a speaker's clips that are joined into full windows, if the model pads.",
    )
    merge_padding: bool = Field(
        default=False, description="Whisper: average runs of a short clip's padding, which saves most work."
    )
    copies: int = Field(
        default=1, ge=1, le=100, description="Versions of each clip under `speed` and `snr`. Each is cached."
    )

    @property
    def perturbed_copies(self) -> int:
        return self.copies if self.speed or self.snr is not None else 0


class CacheSettings(_Section):
    gigabytes: float = Field(
        default=8.0, ge=0, description="Bound on the feature cache on disk; 0 turns it off."
    )
