"""The licences of the models that a run learns from, through the whole chain. Needs no torch."""

import re
from contextlib import suppress
from pathlib import Path

import yaml

from fedvox.errors import FedvoxError
from fedvox.models.huggingface.checkpoints import hub_card, without_revision
from fedvox.runs.folder import FORMAT, RunFolder, published_name
from fedvox.runs.migrations import earlier_models_of_old_run, read_statement
from fedvox.speech.settings import SELF

# A model's published name, its `role` for the model that it went into, and the `licence` that its card
# states: None if it states none, and TRAINED if it only passes on those of the models before it.
Licence = dict[str, str | None]
TRAINED = "trained with fedvox"
_FRONT_MATTER = re.compile(r"\s*---\s*\n(.*?)\n---", re.DOTALL)
_LONGEST_CHAIN = 100  # A folder may have been replaced by a run that began with it.


def chain_of(name: str, role: str = "seed model", depth: int = 0) -> list[Licence]:
    """The model and those before it. `name` is a folder's absolute path, or a name on the hub."""
    folder = Path(name)
    if folder.is_absolute() and RunFolder(folder).model.is_dir():
        folder = RunFolder(folder).model
    card = _card(folder)
    own: Licence = {
        "model": published_name(without_revision(name)),
        "role": role,
        "licence": _stated_licence(card),
    }
    if not (folder.is_absolute() and (folder / "privacy.json").is_file()):
        return [own]
    before = read_statement(folder / "privacy.json", FORMAT).get("licences")
    if before is None:
        named = earlier_models_of_old_run(RunFolder(folder.parent).recipe, card) * (depth < _LONGEST_CHAIN)
        before = [
            link
            for its_role, model in named
            if model != SELF
            for link in chain_of(model, its_role, depth + 1)
        ]
    return [own | {"licence": own["licence"] or TRAINED}, *before]


def distinct(chain: list[Licence]) -> list[Licence]:
    return list({tuple(link.items()): link for link in chain}.values())


def _card(folder: Path) -> str:
    """Empty if the model has none, or if the hub cannot be reached."""
    with suppress(OSError, ValueError, FedvoxError):
        if folder.is_absolute():
            return (folder / "README.md").read_text(encoding="utf-8-sig")
        return hub_card(str(folder))
    return ""


def _stated_licence(card: str) -> str | None:
    """From the front matter of a Hugging Face model card."""
    with suppress(yaml.YAMLError, AttributeError):
        if front := _FRONT_MATTER.match(card):
            facts = yaml.safe_load(front[1])
            stated = facts.get("license_name") or facts.get("license")
            return ", ".join(map(str, stated)) if isinstance(stated, list) else stated and str(stated)
    return None
