"""Converting what earlier versions stored, as it is read. No other module knows of an old format.

The current format is that of commit 00ad24a. Commit 44156c9 gave its files the same format number, so each
function tells them by what they lack, and leaves current content as it is. Damaged content is passed on for
its reader to report. Nothing here writes a file, and importing it does not import torch.
"""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic_core import to_json

from fedvox.files import read_json
from fedvox.manifest import synthetic

if TYPE_CHECKING:
    from fedvox.manifest.index import Manifest
    from fedvox.models.core.model import SpeechModel

_DAMAGE = (AttributeError, KeyError, TypeError)
_ROWS_IN_A_DIGEST_BATCH = 512


def read_statement(path: Path, newest: int) -> dict[str, Any]:
    """The privacy.json of a run, a model or an export."""
    statement = read_json(path, newest)
    _name_kinds(statement)
    statement.setdefault("total_epsilon", None)  # It did not know of other runs.
    return statement | {"bands": statement.get("bands", 1), "noise_at": statement.get("noise_at", "server")}


def read_evaluation(path: Path, newest: int, recipe_file: Path) -> dict[str, Any]:
    """A run's evaluation.json."""
    evaluation, dev = read_json(path, newest), None
    if "synthetic" not in evaluation:
        with suppress(OSError, yaml.YAMLError, *_DAMAGE):
            dev = yaml.safe_load(recipe_file.read_bytes())["data"]["dev"]
    return _upgrade_evaluation(evaluation, dev)


def read_audit(path: Path, newest: int) -> dict[str, Any] | None:
    """An audit.json, or None if it lacks the check of the mechanism, so that the audit is judged again."""
    audit = read_json(path, newest)
    return audit if "noise_ratio" in audit else None


def earlier_models_of_old_run(recipe_file: Path, card: str) -> list[tuple[str, str]]:
    """Each one's role and name. A statement used not to list them, and a card named only a hub's seed."""
    with suppress(OSError, yaml.YAMLError, *_DAMAGE):
        recipe = yaml.safe_load(recipe_file.read_bytes())
        named = [("seed model", recipe["init"]), ("teacher", recipe["data"].get("teacher"))]
        return [(role, name) for role, name in named if name]
    return [("seed model", name) for name in re.findall(r"It started from `([^`]+)`", card)]


def upgrade_metrics(row: dict[str, Any]) -> dict[str, Any]:
    """A row of metrics.jsonl. There used to be only one normaliser."""
    return row if row.get("wer") is None else row | {"normaliser": row.get("normaliser", "basic")}


def upgrade_state(state: Any) -> Any:
    """A checkpoint's state, parsed from JSON.

    The ledger keeps every round. Commit 44156c9 keyed secret noise on the round alone, and the rounds that
    remain key it on their sums too. The two derivations share no key, so a round that the old code ran after
    this checkpoint never shares its noise with the one that replaces it.
    """
    with suppress(*_DAMAGE):
        recipe = state["recipe"]
        _name_kinds(state)
        if "precision" not in recipe:
            recipe["precision"] = _unrecorded_precision(recipe["device"])
        if state.get("canaries"):
            state["purpose"] = {
                "command": "audit",
                "description": "an audit",
                "settings": {"canaries": state["canaries"]},
                "extensible": False,
                "warning": "AUDIT: this run was trained with canaries, and its model is not for use. ",
            }
        state["metrics"] = [upgrade_metrics(row) for row in state["metrics"]]
        if state["evaluation"]:
            state["evaluation"] = _upgrade_evaluation(state["evaluation"], recipe["data"]["dev"])
    return state


def upgrade_fingerprints(
    stored: Mapping[str, str],
    current: Mapping[str, str],
    load_seed_model: "Callable[[], SpeechModel] | None",
    manifests: "Mapping[str, Manifest | None]",
) -> dict[str, str]:
    """A run's stored fingerprints, with the `current` one wherever an old digest is of the same input.

    A digest cannot be converted, so the old one is computed again. `manifests` are by their recipe keys.
    """
    from fedvox.tensor_files import digest

    upgraded, name = dict(stored), "the weights of init"
    # This digest used to cover the whole seed model, before the recipe reshaped it.
    differs = stored.get(name) != current.get(name)
    if differs and load_seed_model and stored.get(name) == digest(load_seed_model().state_dict()):
        upgraded[name] = current[name]
    for key, manifest in manifests.items():
        name = f"the transcripts of {key}"
        if manifest and stored.get(name) != current[name] and stored.get(name) == _old_text_digest(manifest):
            upgraded[name] = current[name]
    return upgraded


def upgrade_policy(policy: Any, time_for_a_speaker: Callable[[float, int], float]) -> Any:
    """A node's terms. Those of commit 00ad24a let one node hold the whole population within the deadline."""
    with suppress(*_DAMAGE, ZeroDivisionError):
        if not {"most_speakers", "speaker_seconds"} & policy.keys():
            most = policy["recipe"]["privacy.population"]
            return policy | {
                "most_speakers": most,
                "speaker_seconds": time_for_a_speaker(policy["deadline"], most),
            }
    return policy


def upgrade_attempts(stored: dict[str, Any]) -> dict[str, Any]:
    """A node's ledger.json. In format 1 nobody was held out, so every attempt reached all of its speakers."""
    if stored["format"] > 1:
        return stored
    return stored | {"entries": [{"spend": spend, "positions": [0, 1]} for spend in stored["spends"]]}


def _name_kinds(content: dict[str, Any]) -> None:
    """Give each ledger entry of a state or a statement its kind, which used to follow from its sampling."""
    with suppress(*_DAMAGE):
        ledger, lineage = content["ledger"], content.get("lineage", {})
        entries = [*ledger["inherited"], *ledger["own"], *filter(None, [content.get("plan")])]
        for entry in (*entries, *lineage.get("inherited", ()), *lineage.get("set_aside", ())):
            entry.setdefault("kind", entry["sampling"])


def _unrecorded_precision(device: str) -> str:
    """A run without a precision used bfloat16 on a GPU that has it, and otherwise float32."""
    from fedvox.models.core.hardware import choose_device, choose_precision

    return choose_precision("auto", choose_device("cpu" if device == "cpu" else "auto"), also_on_cpu=False)


def _upgrade_evaluation(evaluation: dict[str, Any], dev: object) -> dict[str, Any]:
    """The errors of round 0 were not kept, so there is nothing to compare with."""
    name = str(dev or "")
    missing = {
        "normaliser": "basic",
        "ignores_accents": False,
        "synthetic": name.startswith(synthetic.PREFIX) or Path(name).parent.name == synthetic.FOLDER.name,
        "starts_as_seed_model": False,
        "speaker_count": len(evaluation.get("speakers", ())),
        "against": None,
        "groups": {},
        "confusions": {},
    }
    return evaluation | {key: value for key, value in missing.items() if key not in evaluation}


def _old_text_digest(manifest: "Manifest") -> str:
    """Commit 44156c9 transliterated French and German like English, kept tags, and split 3.5 into 3 5."""
    from fedvox.text.characters import LOOSE, Characters, tidy
    from fedvox.text.language import subtags

    tables = {code: Characters(transliterate=True, dotless_i=False) for code in ("en", "fr", "de")}
    tables |= {code: Characters(transliterate=False, dotless_i=True) for code in ("tr", "az")}
    others = Characters(transliterate=False, dotless_i=False)

    def text(number: int) -> str:
        row = manifest.as_stored(number)
        table = tables.get(subtags(row.get("lang"))[0], others)
        return tidy(unicodedata.normalize("NFC", row.get("text") or "").translate(table), LOOSE)

    digest, numbers = hashlib.sha256(), range(len(manifest))
    for start in numbers[::_ROWS_IN_A_DIGEST_BATCH]:
        digest.update(to_json(list(map(text, numbers[start : start + _ROWS_IN_A_DIGEST_BATCH]))))
    return digest.hexdigest()
