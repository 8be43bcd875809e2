"""Calling transformers, which is an optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from safetensors import SafetensorError

from fedvox.errors import FedvoxError, first_line
from fedvox.files import disk_full, is_disk_full
from fedvox.models.huggingface.checkpoints import folder_with
from fedvox.plugins import require

VOCABULARY_FILES = ("vocab.json", "tokenizer.json", "tokenizer.model", "spiece.model")


@contextmanager
def transformers_for(name: str) -> Iterator[Any]:
    """The library, without its progress bars and reports, and with its errors as ours."""
    library = require("transformers", "hf", f"The Hugging Face model {name}")
    reports = library.utils.logging
    level, bars = reports.get_verbosity(), reports.is_progress_bar_enabled()
    reports.set_verbosity_error()
    reports.disable_progress_bar()
    try:
        yield library
    except FedvoxError:
        raise
    except (
        AttributeError,
        ImportError,
        OSError,
        ValueError,
        TypeError,
        RuntimeError,
        SafetensorError,
    ) as error:
        if is_disk_full(error):
            raise disk_full(f"the files of {name}") from None
        raise FedvoxError(
            f"Cannot use {name} as a Hugging Face speech recogniser: {first_line(error)}. "
            "Name a run folder, a model folder or a model on the hub."
        ) from None
    finally:
        reports.set_verbosity(level)
        if bars:
            reports.enable_progress_bar()


def load_tokenizer(library: Any, name: str) -> Any:
    """Code that comes with a model is never run."""
    return library.AutoTokenizer.from_pretrained(
        folder_with(name, *VOCABULARY_FILES), trust_remote_code=False
    )
