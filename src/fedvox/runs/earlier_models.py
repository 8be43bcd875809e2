"""What is known of a model that a run learns from: from its folder, or by its weights from the ledger."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fedvox.errors import FedvoxError
from fedvox.manifest.index import Manifest
from fedvox.models.folder import ModelFolder, find_model
from fedvox.models.huggingface.checkpoints import without_revision
from fedvox.privacy.ledger import Spend
from fedvox.privacy.people.ledger import KnownModel, PeopleLedger, open_ledger
from fedvox.runs.entries import enter_run, remember_models, run_folder_of
from fedvox.runs.folder import published_name
from fedvox.runs.identities import weights_digest
from fedvox.runs.licences import Licence, chain_of
from fedvox.runs.lineage import SeenSpeakers, Spent, read_seen_speakers, spent_on, statement_of

_LABEL_BY = re.compile(r"(.*)#sha256:([0-9a-f]{64})", re.DOTALL)


@dataclass(frozen=True)
class EarlierModel:
    role: str  # what a message calls it
    name: str
    digest: str
    spent: Spent
    seen: SeenSpeakers  # by id, if its run folder is at hand
    charges: list[str]  # the keys of the ledger's runs whose people's data it holds
    complete: bool  # whether those are all of its speakers
    licences: list[Licence]  # its own, and then those of the models before it
    traced: bool  # whether its own run is among the `charges`
    named_as: tuple[str, ...] = ()  # what the rows call it, if it is only they who name it

    @property
    def is_pretrained(self) -> bool:
        """Whether fedvox has never trained it, so that it has no spend and no known speakers."""
        return self.spent == Spent() and not self.charges

    @property
    def foreign(self) -> tuple[Spend, ...]:
        """Its private training that the ledger does not hold, because it was done elsewhere."""
        return self.spent.foreign if self.traced else self.spent.spends

    @property
    def untraced(self) -> bool:
        """Whether fedvox has trained it without a guarantee on speakers whom nobody here knows."""
        return self.spent.untraced or (self.spent.unprotected and not self.traced)


def know_model(ledger: PeopleLedger, model: ModelFolder, role: str) -> EarlierModel:
    """The ledger learns of it too, and of its run."""
    digest, known = _remember(ledger, model)
    statement = statement_of(model) or known.facts["statement"]
    return _earlier(role, model.name, digest, known, statement, read_seen_speakers(model))


def teachers_of_rows(
    ledger: PeopleLedger, manifest: Manifest, named: Sequence[EarlierModel] = (), strict: bool = True
) -> list[EarlierModel]:
    """The models behind the rows' `label_by`, other than the `named`. If `strict`, a lost one is refused.

    fedvox writes a folder's absolute path or a name on the hub, and then the digest of the weights. Any other
    text names another tool's model, which counts as any pretrained model does.
    """
    teachers: dict[str, EarlierModel] = {}
    for label_by, rows in sorted(manifest.teachers.items()):
        name, digest = match.groups() if (match := _LABEL_BY.fullmatch(label_by)) else (label_by, None)
        if not ledger.model(digest or "") and Path(name).is_absolute():
            with suppress(FedvoxError):
                present = _remember(ledger, find_model(name))[0]
                digest = digest or present
        was_named = bool(digest) or Path(name).is_absolute()
        digest = digest or _digest_of_hub_name(name)
        if any(model.digest == digest for model in named):
            continue
        if same := teachers.get(digest):
            teachers[digest] = replace(same, named_as=(*same.named_as, label_by))
        elif known := ledger.model(digest):
            statement, seen = known.facts["statement"], SeenSpeakers([], False, [])
            teachers[digest] = _earlier("teacher", name, digest, known, statement, seen, (label_by,))
        elif strict and was_named:
            raise FedvoxError(
                f"{rows:,} rows of {manifest.path} were labelled by {name}, which is no longer there and "
                "which the ledger of people does not know. What it has spent on these speakers cannot be "
                "checked. Put that model back, or label the rows again with `fedvox label`."
            )
        elif was_named:
            teachers[digest] = _lost_teacher(name, digest, label_by)
    return [teachers[digest] for digest in sorted(teachers)]


def name_for_labels(model: ModelFolder, given: str | Path) -> str:
    """The `label_by` of its labels. The ledger keeps the model's spend, so the folder may move or go."""
    with open_ledger() as ledger:
        digest = _remember(ledger, model)[0]
    name = str(given if model.on_hub else Path(given).expanduser().absolute())
    return name if model.on_hub and not model.is_trained else f"{name}#sha256:{digest}"


def remember_copy(model: ModelFolder, copy: Path) -> None:
    """An export has other bytes than its model, and the same people."""
    with open_ledger() as ledger:
        known = _remember(ledger, model)[1]
        ledger.remember_model(weights_digest(copy), known._replace(place=str(copy.resolve())))


def _remember(ledger: PeopleLedger, model: ModelFolder) -> tuple[str, KnownModel]:
    statement = statement_of(model)
    spent_on(statement, model.privacy)  # refuses a damaged one
    digest = _digest_of_hub_name(model.name, statement) if model.on_hub else weights_digest(model.path)
    if not model.on_hub and (run := run_folder_of(model.path)):
        entry = enter_run(ledger, run)
        if not ledger.model(digest):
            remember_models(ledger, run, entry)
    known = ledger.model(digest)
    if known is None or not known.facts["statement"]:  # A pretrained model's card is read anew each time.
        place = model.name if model.on_hub else str(model.path.resolve())
        own, *before = chain_of(place)
        licences = [own | {"licence": own["licence"] or model.family.licence}, *before]
        known = KnownModel(
            [], place, {"statement": statement, "traced": False, "complete": False, "licences": licences}
        )
        ledger.remember_model(digest, known)
    return digest, known


def _earlier(
    role: str,
    name: str,
    digest: str,
    known: KnownModel,
    statement: dict[str, Any] | None,
    seen: SeenSpeakers,
    named_as: tuple[str, ...] = (),
) -> EarlierModel:
    own, *before = known.facts["licences"]
    spent, complete = spent_on(statement, Path(name)), known.facts["complete"]
    if spent.audited:
        raise FedvoxError(f"{name} comes from an audit, whose canaries spoil it. Choose another model.")
    licences = [own | {"role": role}, *before]
    return EarlierModel(
        role, name, digest, spent, seen, known.charges, complete, licences, known.facts["traced"], named_as
    )


def _lost_teacher(name: str, digest: str, label_by: str) -> EarlierModel:
    """It may hold anyone's data, and so may every model that learns from its labels."""
    licence: Licence = {"model": published_name(name), "role": "teacher", "licence": None}
    spent, seen = Spent(untraced=True), SeenSpeakers([], False, [])
    return EarlierModel("teacher", name, digest, spent, seen, [], False, [licence], False, (label_by,))


def _digest_of_hub_name(name: str, statement: dict[str, Any] | None = None) -> str:
    return hashlib.sha256(repr((without_revision(name), statement)).encode()).hexdigest()
