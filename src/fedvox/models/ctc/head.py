"""Giving a pretrained CTC model a head, and a tokenizer, for other symbols."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from fedvox.errors import FedvoxError

_FRAMES_A_WORD = 100  # A fresh head starts by expecting one output in so many frames.


def replace_head(library: Any, network: Any, tokens: Sequence[str], kept: Mapping[str, int]) -> Any:
    """Give the network a head for the blank and `tokens`, and return their tokenizer.

    `kept` holds the old head's row for each token that it has, the blank as <pad>. It is empty if the old
    head is of no use.
    """
    if not hasattr(network, "lm_head"):
        raise FedvoxError(
            f"A {network.config.model_type} model cannot get a new head. Clear model.vocabulary and "
            "model.alphabet."
        )
    outputs, old = ["<pad>", *tokens], network.lm_head
    head = network.lm_head = nn.Linear(old.in_features, len(outputs))
    with torch.no_grad():
        if kept:
            # A new row is the mean of those that stay, so its logit is never the largest: the model starts
            # by writing what it did.
            staying = [kept[token] for token in outputs if token in kept]
            for new, rows in ((head.weight, old.weight), (head.bias, old.bias)):
                mean = rows[staying].mean(0)
                new.copy_(torch.stack([rows[kept[token]] if token in kept else mean for token in outputs]))
        else:
            head.weight.zero_()
            # A bias towards the blank gives peaky outputs. From a uniform start a symbol spans a run of
            # frames, and any doubt within the run is an insertion.
            head.bias.zero_()[0] = math.log(len(tokens) * _FRAMES_A_WORD / (10 if "|" in tokens else 1))
    network.config.update(
        {"vocab_size": len(outputs), "pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    )
    numbers = {token: n for n, token in enumerate([*outputs, "<unk>"])}
    return make_tokenizer(library, numbers, bos_token=None, eos_token=None)


def make_tokenizer(library: Any, numbers: Mapping[str, int], **special_tokens: str | None) -> Any:
    with TemporaryDirectory() as folder:
        listing = Path(folder) / "vocab.json"
        listing.write_text(json.dumps(numbers))
        return library.Wav2Vec2CTCTokenizer(str(listing), **special_tokens)
