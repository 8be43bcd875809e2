"""Where a checkpoint's files lie: in a folder, in one snapshot from the hub, or in an adapter's base model.

transformers is only ever given folders. Given a name, it asks the hub for every file that a model might have,
and can start the hub's service that converts weights. This module needs no torch.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedvox.errors import FedvoxError, first_line
from fedvox.files import disk_full, is_disk_full
from fedvox.plugins import require

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"  # a model's, and a PEFT adapter's
_CARD = "README.md"

_HUB_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(?:@(?P<revision>\w[\w./-]*))?")
_SETTINGS = ["*.json", "merges.txt", "vocab.txt", "*.model", _CARD]
# In order of preference. A repository often has the same weights in several formats.
_WEIGHTS = [
    ["model.safetensors", "model-*-of-*.safetensors", "adapter_model.safetensors"],
    ["pytorch_model.bin", "pytorch_model-*-of-*.bin", "adapter_model.bin"],
]
_LFS_POINTER = b"version https://git-lfs"


def on_hub(name: str | Path) -> bool:
    """Whether this is owner/model[@revision]. If `owner` is a folder here, it is a path, and is not sent."""
    match = isinstance(name, str) and _HUB_NAME.fullmatch(name)
    return bool(match and not Path(match["owner"]).exists())


def without_revision(name: str) -> str:
    return name.partition("@")[0] if on_hub(name) else name


def pinned(name: str) -> str:
    """A name on the hub, with the commit that it stands for on this machine."""
    return f"{without_revision(name)}@{_snapshot(name).name}"


def own_folder(source: str) -> Path:
    return _snapshot(source) if on_hub(source) else Path(source)


def adapter_folder(source: str) -> Path | None:
    """The source's own folder, if that holds a PEFT adapter and no model."""
    folder = own_folder(source)
    has_model = any(not path.name.startswith("adapter") for path in _weights(folder))
    return folder if (folder / ADAPTER_CONFIG).is_file() and not has_model else None


def model_folder(source: str) -> Path:
    """The folder that has the configuration and the weights. For an adapter it is its base model's."""
    adapter = adapter_folder(source)
    if adapter:
        check_downloaded(adapter)
    folder = own_folder(_base_of(adapter) if adapter else source)
    check_downloaded(folder)
    return folder


def folder_with(source: str, *names: str) -> Path:
    """The source's own folder if it has one of these files, as an adapter may. Otherwise the model's."""
    own = own_folder(source)
    return own if any((own / name).is_file() for name in names) else model_folder(source)


def fetch_also(source: str, name: str) -> None:
    """Add a file that only some uses need to the snapshot of a model on the hub."""
    if on_hub(source) and not ((folder := _snapshot(source)) / name).is_file():
        with _hub(source) as hub:
            hub.snapshot_download(without_revision(source), revision=folder.name, allow_patterns=[name])


def hub_card(name: str) -> str:
    """The card of a model on the hub, without its weights. Empty if it has none."""
    repository, _, revision = name.partition("@")
    with _hub(name) as hub:
        config = hub.try_to_load_from_cache(repository, CONFIG, revision=revision or None)
        commit = Path(config).parent.name if isinstance(config, str) else revision or None
        card = hub.try_to_load_from_cache(repository, _CARD, revision=commit)  # Its absence is cached too.
        card = card or hub.hf_hub_download(repository, _CARD, revision=commit)
        return Path(card).read_text(encoding="utf-8-sig") if isinstance(card, str) else ""


def check_downloaded(folder: Path) -> None:
    """Without Git LFS, a clone has a few lines of text in the place of each large file."""
    others = (path for pattern in (*_SETTINGS, "model.bin", "*.onnx") for path in folder.glob(pattern))
    for path in filter(Path.is_file, (*_weights(folder), *others)):
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise FedvoxError(
                    f"{path} is a Git LFS pointer and not the file itself, because the model was cloned "
                    "without Git LFS. Install Git LFS and run `git lfs pull` in that folder."
                )


def _weights(folder: Path) -> list[Path]:
    by_format = ([path for pattern in patterns for path in folder.glob(pattern)] for patterns in _WEIGHTS)
    return next(filter(None, by_format), [])


def _base_of(adapter: Path) -> str:
    path = adapter / ADAPTER_CONFIG
    settings = read_config(path)
    base, revision = settings.get("base_model_name_or_path"), settings.get("revision")
    if isinstance(base, str) and base:
        # It was stored as the trainer was given it, so a relative path starts from an unknown folder.
        for folder in (Path(base).expanduser(), adapter / base, adapter.parent / base):
            if (folder / CONFIG).is_file():
                return str(folder.absolute())
        if on_hub(base):
            return f"{base}@{revision}" if revision else base
    raise FedvoxError(
        f"{adapter} is an adapter for the model {base!r}, which is not there. Set base_model_name_or_path in "
        f"{path} to that model's folder, or to its name on the Hugging Face hub."
    )


def _snapshot(name: str) -> Path:
    """The hub is asked only if its cache lacks the model, so `main` stays the commit that was fetched."""
    repository, _, revision = name.partition("@")
    with _hub(name) as hub:
        for file in (CONFIG, ADAPTER_CONFIG):
            cached = hub.try_to_load_from_cache(repository, file, revision=revision or None)
            if isinstance(cached, str) and _is_whole(Path(cached).parent):
                return Path(cached).parent
        small = {"allow_patterns": _SETTINGS, "ignore_patterns": ["*/*"]}
        folder = Path(hub.snapshot_download(repository, revision=revision or None, **small))
        # The weights come last, and not at all for what is no model.
        for patterns in _WEIGHTS if (folder / CONFIG).exists() or (folder / ADAPTER_CONFIG).exists() else ():
            hub.snapshot_download(repository, revision=folder.name, allow_patterns=patterns)
            if _weights(folder):
                return folder
    raise FedvoxError(
        f"{name} on the Hugging Face hub has no {CONFIG} with weights for PyTorch. Choose a model that "
        "transformers can load."
    )


def _is_whole(folder: Path) -> bool:
    """A download may have been broken off, and another program fetches only the files that it reads."""
    weights = _weights(folder)
    shards = re.search(r"-of-(\d+)\.", weights[0].name) if weights else None
    if not weights or (shards and len(weights) < int(shards[1])):
        return False
    if not (folder / CONFIG).is_file():
        return True  # an adapter
    config = read_config(folder / CONFIG)
    only_pretrained = str(config.get("architectures")).endswith(("ForPreTraining']", "Model']"))
    needed = ["*processor_config.json", *["privacy.json"] * ("fedvox" in config)]
    has_tokens = only_pretrained or any(folder.glob("vocab.*")) or any(folder.glob("tokenizer.*"))
    return has_tokens and all(any(folder.glob(pattern)) for pattern in needed)


def read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise FedvoxError(f"{path} is not valid JSON ({error}). Restore it from a copy.") from None


@contextmanager
def _hub(name: str) -> Iterator[Any]:
    """A mistyped folder looks like owner/model, so a failure has to speak of both."""
    no_folder = f"There is no folder {Path(name).absolute()}"
    hub = require("huggingface_hub", "hf", f"{no_folder}, and looking for {name} on the Hugging Face hub")
    from huggingface_hub import errors

    try:
        yield hub
    except FedvoxError:
        raise
    except errors.RevisionNotFoundError:
        repository, _, revision = name.partition("@")
        raise FedvoxError(
            f"{repository} on the Hugging Face hub has no revision {revision!r}. Name a branch, a tag or a "
            "commit's whole hash after the @."
        ) from None
    except Exception as error:  # Those of its HTTP client have no narrower base class.
        if is_disk_full(error):
            raise disk_full(f"the files of {name}") from None
        answer = f"no model {name} on the Hugging Face hub"
        if type(error) is not errors.RepositoryNotFoundError:
            answer = f"the Hugging Face hub did not give a model {name} ({first_line(error)})"
        raise FedvoxError(
            f"{no_folder}, and {answer}. Correct the name, or run `hf auth login` for a private model."
        ) from None
