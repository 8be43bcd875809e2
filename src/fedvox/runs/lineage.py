"""What a run inherits from its seed model and its teacher: the budget spent, and the speakers trained on."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, PlainSerializer, PlainValidator, ValidationError

from fedvox.errors import FedvoxError
from fedvox.files import read_json
from fedvox.models.folder import PRIVACY, ModelFolder
from fedvox.privacy.ledger import Ledger, Spend, UnknownKindError, union
from fedvox.runs.folder import FORMAT, RunFolder
from fedvox.runs.migrations import read_statement


def read_with(kind: Any) -> PlainValidator:
    return PlainValidator(lambda each: each if isinstance(each, kind) else kind.from_json(each))


StoredSpend = Annotated[Spend, read_with(Spend), PlainSerializer(Spend.to_json)]


class Lineage(BaseModel, frozen=True):
    inherited: tuple[StoredSpend, ...] = ()  # counted in this run's epsilon
    set_aside: tuple[StoredSpend, ...] = ()  # spent on users declared disjoint; a later run counts it again
    secure: bool = True  # whether the noise of both came from secret keys
    seed_overlap: Literal["no seed", "checked", "not checked"] = "no seed"
    untraced: bool = False  # whether it holds training without a guarantee that the ledger of people lacks
    foreign: tuple[StoredSpend, ...] = ()  # the private training that the ledger of people lacks


class Spent(NamedTuple):
    """What a model's statement says."""

    spends: tuple[Spend, ...] = ()  # with those of the models before it
    secure: bool = True  # whether their noise came from secret keys
    unprotected: bool = False  # whether its own training had no guarantee
    untraced: bool = False  # as in its `Lineage`
    foreign: tuple[Spend, ...] = ()  # likewise
    audited: bool = False


@dataclass(frozen=True)
class SeenSpeakers:
    """The speakers whose data is in a model, in groups of a `corpus` and its `speakers`."""

    groups: list[dict[str, Any]]  # trained on without a guarantee
    complete: bool  # false if the model may hold others
    protected: list[dict[str, Any]]  # trained on with one

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **vars(self)}


def statement_of(model: ModelFolder) -> dict[str, Any] | None:
    """None for a model that fedvox has never trained."""
    if not model.is_trained:
        return None
    if not (path := model.file(PRIVACY)).is_file():
        raise FedvoxError(f"{path} is missing, so the model's privacy spend is unknown. Restore it.")
    return read_statement(path, FORMAT)


def read_lineage(earlier: Sequence[Spent], disjoint: bool) -> Lineage:
    """The budget spent on a run's seed model and teachers. It counts towards a run that is not `disjoint`."""
    records = [model.spends for model in earlier if model.spends]
    spent = records[0] if len(records) == 1 else tuple(union(*records))
    secure = all(model.secure for model in earlier)
    return Lineage(set_aside=spent, secure=secure) if disjoint else Lineage(inherited=spent, secure=secure)


def spent_on(statement: dict[str, Any] | None, source: Path) -> Spent:
    """`source` is what a message calls the statement."""
    if statement is None:  # a public pretrained model
        return Spent()
    try:
        ledger, before = Ledger.from_json(statement["ledger"]), Lineage.model_validate(statement["lineage"])
        guaranteed = statement["epsilon"] is not None
        secure = before.secure and (statement["secure"] or not guaranteed)
    except UnknownKindError:
        raise
    except (KeyError, TypeError, ValidationError, FedvoxError):
        raise FedvoxError(
            f"{source} is damaged, so the model's privacy spend is unknown. Restore it."
        ) from None
    spends = before.set_aside + (ledger.spends if guaranteed else ledger.inherited)
    return Spent(
        spends, secure, not guaranteed, before.untraced, before.foreign, bool(statement.get("canaries"))
    )


def read_seen_speakers(model: ModelFolder) -> SeenSpeakers:
    """A model's speakers are private, so they are known only to the owner of its run folder."""
    run = RunFolder(model.path.resolve().parent)
    listing = {run.model: run.speakers, run.baseline: run.baseline_speakers}.get(model.path.resolve())
    if not (listing and os.access(listing, os.R_OK)):
        return SeenSpeakers([], False, [])
    stored = read_json(listing, FORMAT)
    return SeenSpeakers(stored["groups"], stored["complete"], stored["protected"])
