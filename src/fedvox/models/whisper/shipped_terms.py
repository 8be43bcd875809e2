"""Making Whisper favour a list of terms where fedvox does not run it."""

import json
from collections.abc import Sequence
from pathlib import Path

from fedvox.decoding.term_search import cased_forms
from fedvox.errors import FedvoxError
from fedvox.models.core.model import SpeechModel
from fedvox.models.whisper.model import WhisperModel
from fedvox.models.whisper.transcriber import WhisperTranscriber

# Added to the logit of a term's first token, and of each next one. A greedy search cannot take back a false
# start, so the first gets little.
_FIRST_TOKEN_BIAS, _NEXT_TOKEN_BIAS = 1.5, 3.0


def as_sequence_bias(model: SpeechModel, folder: Path, terms: Sequence[str]) -> str:
    """For transformers, which reads it from the generation settings."""
    assert isinstance(model.transcriber, WhisperTranscriber)
    language, path = model.settings.language or "en", folder / "generation_config.json"
    forms = (
        form
        for term in terms
        for cased in cased_forms(term, language)
        for form in model.transcriber.forms(cased)
    )
    beginnings = dict.fromkeys(tuple(form[:length]) for form in forms for length in range(1, len(form) + 1))
    settings = json.loads(path.read_bytes())
    # transformers refuses a sequence with token 0, an exclamation mark.
    settings["sequence_bias"] = [
        [tokens, _NEXT_TOKEN_BIAS if tokens[1:] else _FIRST_TOKEN_BIAS]
        for tokens in beginnings
        if all(tokens)
    ]
    path.write_text(json.dumps(settings), encoding="utf-8")
    return "`transformers.pipeline` favours them through `sequence_bias` in `generation_config.json`."


def as_hotwords(model: SpeechModel, folder: Path, terms: Sequence[str]) -> str:
    """For faster-whisper, which puts them in the prompt, and would drop in silence what does not fit."""
    assert isinstance(model, WhisperModel)
    network, _, tokenizer = model.parts
    length, most = (
        len(tokenizer.encode(" " + ", ".join(terms), add_special_tokens=False)),
        network.config.max_target_positions // 2 - 1,
    )
    if length > most:
        raise FedvoxError(
            f"The {len(terms):,} terms of --boost take {length:,} tokens, and faster-whisper's hotwords "
            f"hold {most}. Keep the {max(1, len(terms) * most // length):,} or so that matter most, or "
            "export with --format huggingface."
        )
    return "`transcribe.py` gives them to faster-whisper as `hotwords`."
