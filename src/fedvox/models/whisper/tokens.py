"""Whisper's tokenizer and generation settings, for one language."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

import regex

from fedvox.errors import FedvoxError, log
from fedvox.models.core.family import CONFIG
from fedvox.models.huggingface.checkpoints import folder_with, model_folder, read_config
from fedvox.models.huggingface.library import load_tokenizer
from fedvox.text.language import language_code
from fedvox.text.style import PUNCTUATION, SENTENCE_ENDS

_GENERATION = "generation_config.json"
_MULTILINGUAL_VOCABULARY = 51865  # The English-only models have one token fewer.
_OTHER_CODES = {"nb": "no", "jv": "jw", "fil": "tl", "zlm": "ms"}  # where Whisper's is not the usual one
_SAMPLING_SETTINGS = ("temperature", "top_k", "top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff")
_BEAM_SETTINGS = ("length_penalty", "early_stopping")
_MARKS = regex.compile(r"[\p{P}\p{S}]+")


class WhisperTokens:
    def __init__(
        self, tokenizer: Any, generation: Any, language: str, positions: int, frames: int = 0
    ) -> None:
        """`positions` are the decoder's. `frames` are the encoder's, if each has a timestamp token."""
        self._tokenizer, self.language, self.positions = tokenizer, language, positions
        self.end = tokenizer.convert_tokens_to_ids("<|endoftext|>")
        # The prompt is given, and never predicted.
        task = [f"<|{language}|>", "<|transcribe|>"] if generation.is_multilingual else []
        self.prompt = tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", *task, "<|notimestamps|>"])
        self.room = positions - len(self.prompt)  # for a transcript's tokens
        # They follow <|notimestamps|>, and the last is that of the window's end.
        self.timestamps = range(self.prompt[-1] + 1, self.prompt[-1] + 2 + frames) if frames else range(0)
        self.suppressed = list(generation.suppress_tokens or [])  # never written
        self.suppressed_first = list(generation.begin_suppress_tokens or [])  # never written first
        self._never = frozenset(self.suppressed)
        self._encode = lru_cache(maxsize=1 << 16)(self._tokenize)  # Targets are made a word at a time.
        self.sentence_ends = self._whole_tokens(SENTENCE_ENDS)
        self.punctuation = self._whole_tokens([*PUNCTUATION, "..."])

    def encode(self, text: str) -> list[int]:
        """Without the start and end tokens that the tokenizer would add."""
        return self._encode(text)

    def writable_words(self, text: str) -> list[str]:
        """The text's words, without the marks whose tokens decoding suppresses, such as colons."""
        return [part for word in text.split() for part in self._writable(word)]

    def allowed(self, tokens: Sequence[int]) -> list[int]:
        return [token for token in tokens if token not in self._never]

    def can_write(self, text: str) -> bool:
        return self._never.isdisjoint(self.encode(text))

    def text(self, tokens: Sequence[int]) -> str:
        # Every token past the end token is a timestamp or an instruction.
        words = [token for token in tokens if token < self.end]
        return self._tokenizer.decode(words, clean_up_tokenization_spaces=False).strip()

    def _writable(self, word: str) -> list[str]:
        def without(marks: Any) -> str:
            """Marks between two letters or digits part them, as in and/or."""
            before, after = marks.string[: marks.start()][-1:], marks.string[marks.end() :][:1]
            return " " * (before.isalnum() and after.isalnum())

        def writable(marks: Any) -> str:
            # Some are suppressed only at the start of a word, such as -, or only together, such as --.
            space = " " * (not marks.start())
            kept = "".join(mark for mark in marks[0] if self.can_write(space + mark))
            return kept if kept and self.can_write(space + kept) else without(marks)

        return _MARKS.sub(writable, word).split()

    def _tokenize(self, text: str) -> list[int]:
        # Text that spells a special token, such as <|endoftext|>, must not become that token.
        parts = re.split(r"(?<=<)(?=\|)", text)
        return [token for part in parts for token in self._tokenizer.encode(part, add_special_tokens=False)]

    def _whole_tokens(self, marks: Sequence[str]) -> list[int]:
        return [tokens[0] for tokens in map(self.encode, marks) if len(tokens) == 1]


def read_generation(library: Any, name: str, config: Any) -> Any:
    """The checkpoint's generation settings. Older ones have some or all of them in config.json."""
    folder = folder_with(name, _GENERATION)
    has_own = (folder / _GENERATION).is_file()
    kind = library.GenerationConfig
    generation = kind.from_pretrained(folder) if has_own else kind.from_model_config(config)
    # From the file itself, because transformers drops these as it reads a configuration.
    older, newer = (
        read_config(model_folder(name) / CONFIG),
        read_config(folder / _GENERATION) if has_own else {},
    )
    for setting in ("max_length", "suppress_tokens", "begin_suppress_tokens"):
        if setting not in newer and older.get(setting) is not None:
            setattr(generation, setting, older[setting])
    if getattr(generation, "is_multilingual", None) is None:
        # An English-only model forces <|notimestamps|> first, and no language.
        forced = _forced_token(older)
        generation.is_multilingual = config.vocab_size >= _MULTILINGUAL_VOCABULARY or bool(
            forced and _code(load_tokenizer(library, name).convert_ids_to_tokens(forced))
        )
    if generation.is_multilingual and not getattr(generation, "language", None):
        own, forced = _forced_token(newer), _forced_token(older)
        if own or forced:
            tokens = {number: token for token, number in (newer.get("lang_to_id") or {}).items()}
            token = tokens.get(own or forced) or load_tokenizer(library, name).convert_ids_to_tokens(
                own or forced
            )
            # OpenAI's config.json has English there, though its generation settings leave the language open.
            if own or token != "<|en|>" or not newer.get("forced_decoder_ids"):
                generation.language = _code(token)
    return generation


def _forced_token(settings: Mapping[str, Any]) -> int | None:
    """The one that follows the start token, which in a multilingual model is the language's."""
    return dict(settings.get("forced_decoder_ids") or []).get(1)


def force_language(generation: Any, tokenizer: Any, language: str) -> None:
    """Force this language in the generation settings. Otherwise transformers detects one for each clip."""
    vocabulary = tokenizer.get_vocab()
    generation.forced_decoder_ids, generation._from_model_config = None, False
    # Once changed, settings are checked when they are saved, and those that have no effect are refused.
    unused = () if generation.do_sample else _SAMPLING_SETTINGS
    for setting in (*unused, *(() if (generation.num_beams or 1) > 1 else _BEAM_SETTINGS)):
        setattr(generation, setting, None)
    generation.no_timestamps_token_id = vocabulary["<|notimestamps|>"]
    if generation.is_multilingual:
        if f"<|{language}|>" not in vocabulary:
            raise FedvoxError(_unknown(language))
        generation.lang_to_id = {f"<|{code}|>": vocabulary[f"<|{code}|>"] for code in _codes(vocabulary)}
        generation.task_to_id = {task: vocabulary[f"<|{task}|>"] for task in ("transcribe", "translate")}
        generation.language, generation.task = language, "transcribe"
    generation.validate(strict=True)  # now, and not after the privacy budget is spent


def stored_language(generation: Any) -> str | None:
    """The language that a checkpoint was trained for, if it says."""
    return _code(getattr(generation, "language", None)) if generation.is_multilingual else "en"


def choose_language(generation: Any, name: str, stated: str | None, listed: Collection[str]) -> str:
    """The language whose token begins each transcript. It may be a near one, if Whisper lacks the true one.

    It is the stated language; or else the one that the data lists; or else the checkpoint's; or else English.
    """
    if not stated and len({_code(each) or each for each in listed}) > 1:
        raise FedvoxError(
            f"The data is in several languages ({', '.join(sorted(listed))}), and {name} is given one for "
            "all clips. Use a manifest for each, or choose one with model.language or --language."
        )
    spoken = min(listed, default=None)
    if not generation.is_multilingual:
        if (stated or spoken) and _code(stated or spoken) != "en":
            raise FedvoxError(
                f"{name} knows only English, and the language is {stated or spoken!r}. "
                "Choose a multilingual model, such as openai/whisper-tiny."
            )
        return "en"
    wanted, own = stated or spoken, stored_language(generation)
    tokens = getattr(generation, "lang_to_id", None)
    if (code := _code(wanted)) and (not tokens or f"<|{code}|>" in tokens):
        return code
    if own:
        if wanted:
            log.info(f"{name} has no token for {wanted!r}, and uses the one that it was trained with, {own}.")
        return own
    if wanted:
        raise FedvoxError(_unknown(wanted))
    log.warning(
        f"No language is stated, so {name} will take the speech for English. For another, give --language "
        "to `prepare`, `eval`, `transcribe` or `export`, or set model.language."
    )
    return "en"


def _code(language: object) -> str | None:
    """Whisper's code for a language given as fr, fra, zh-CN, French or <|fr|>; None if it has none."""
    from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

    text = str(language or "").strip("<|>").lower()
    code = TO_LANGUAGE_CODE.get(text) or language_code(text)
    code = _OTHER_CODES.get(code, code)
    return code if code in LANGUAGES else None


def _codes(vocabulary: dict[str, int]) -> list[str]:
    return [token[2:-2] for token in vocabulary if re.fullmatch(r"<\|[a-z]{2,3}\|>", token)]


def _unknown(language: str | None) -> str:
    return (
        f"This Whisper model has no language {language!r}. Name the nearest one that it has, as in "
        "model.language=de in a recipe or --language de for Swiss German. That only chooses Whisper's token: "
        "text and scores keep the language of the manifest."
    )
