"""Multilingual CTC models such as MMS, which have an adapter, a head and a vocabulary for each language."""

from collections.abc import Collection
from typing import Any

from fedvox.errors import FedvoxError, log
from fedvox.text.language import language_code, subtags

# What a tag calls a script, and what MMS does, as in srp-script_latin.
_SCRIPTS = {
    "arab": "arabic",
    "cyrl": "cyrillic",
    "deva": "devanagari",
    "hans": "simplified",
    "hant": "traditional",
    "latn": "latin",
}
_NAMED_OTHERWISE = {"no": "nb", "ms": "zlm"}  # MMS lists the standard language, and corpora its family.


def adapters_of(tokenizer: Any, config: Any) -> list[str]:
    """The languages to choose from. A model that fedvox has trained keeps only its own."""
    nested = getattr(tokenizer, "target_lang", None) and getattr(config, "adapter_attn_dim", None)
    return (
        list(tokenizer.vocab) if nested and len(tokenizer.vocab) > 1 and not hasattr(config, "fedvox") else []
    )


def choose_adapter(
    adapters: list[str], default: str, name: str, stated: str | None, listed: Collection[str]
) -> str | None:
    """That of the stated language, or else of the data's. None leaves the one in the checkpoint's weights."""
    if stated:
        return _adapter(adapters, name, stated)
    found = {_adapter(adapters, name, tag) for tag in listed}
    if len(found) > 1:
        raise FedvoxError(
            f"The data is in several languages ({', '.join(sorted(listed))}), and {name} uses one adapter "
            "for all clips. Use a manifest for each, or choose one with model.language or --language."
        )
    if not found:
        log.warning(
            f"No language is stated, so {name} will use its {default!r} adapter. For another, give "
            "--language to `prepare`, `eval`, `transcribe` or `export`, or set model.language."
        )
    return min(found - {default}, default=None)


def _adapter(adapters: list[str], name: str, tag: str) -> str:
    if tag in adapters:
        return tag
    code, (first, *details) = language_code(tag), subtags(tag)
    fitting = (
        [each for each in adapters if subtags(each)[0] == first]
        or [each for each in adapters if language_code(each) == code]
        or [each for each in adapters if language_code(each) == _NAMED_OTHERWISE.get(code)]
    )
    wanted = {_SCRIPTS.get(each, each) for each in details}
    fitting = [each for each in fitting if wanted.intersection(subtags(each)[1:])] or fitting
    if len(fitting) == 1:
        return fitting[0]
    found, choices = ("several adapters", fitting) if fitting else ("no adapter", adapters)
    raise FedvoxError(
        f"{name} has {found} for the language {tag!r}. Name one with model.language in a recipe, or "
        f"--language in `eval` and `transcribe`: {', '.join(choices[:12])}{', ...' * (len(choices) > 12)}."
    )
