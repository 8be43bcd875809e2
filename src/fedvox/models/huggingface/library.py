"""Calling transformers, which is an optional dependency, and fetching files from the hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from fedvox.errors import FedvoxError, first_line
from fedvox.files import disk_full, is_disk_full
from fedvox.plugins import require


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


@cache
def _check_on_hub(name: str) -> None:
    """A mistyped folder looks like owner/model, so a failure has to speak of both."""
    no_folder = f"There is no folder {Path(name).absolute()}"
    require("transformers", "hf", f"{no_folder}, and looking for {name} on the Hugging Face hub")
    from huggingface_hub.errors import RepositoryNotFoundError

    with transformers_for(name) as library:
        try:
            library.utils.cached_file(name, "config.json")
        except OSError as error:
            if is_disk_full(error):
                raise
            answer = f"no model {name} on the Hugging Face hub"
            if type(error.__cause__) is not RepositoryNotFoundError:
                answer = f"the Hugging Face hub did not give a model {name} ({first_line(error)})"
            raise FedvoxError(
                f"{no_folder}, and {answer}. Correct the name, or run `hf auth login` for a private model."
            ) from None


def fetch(name: str, file: str) -> Path:
    """One file of a model on the hub."""
    _check_on_hub(name)
    with transformers_for(name) as library:
        return Path(library.utils.cached_file(name, file))
