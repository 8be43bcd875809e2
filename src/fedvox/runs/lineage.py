"""What a run inherits from its seed: privacy already spent, and speakers trained on without privacy."""

import logging
import math
import os
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from fedvox.data.manifest import Manifest
from fedvox.errors import FedvoxError
from fedvox.files import read_json
from fedvox.privacy.accounting import epsilon_of
from fedvox.privacy.ledger import Ledger, Spend
from fedvox.runs.folder import FORMAT, RunFolder
from fedvox.runs.inputs import Inputs
from fedvox.runs.models import ModelFolder

log = logging.getLogger("fedvox")


class Lineage(BaseModel):
    inherited: tuple[Spend, ...] = ()  # counted in this run's epsilon
    set_aside: tuple[Spend, ...] = ()  # spent on users declared disjoint; a later run counts it again
    secure: bool = True  # whether the noise of both came from secret keys
    seed_overlap: Literal["no seed", "checked", "not checked"] = "no seed"


@dataclass(frozen=True)
class Exposure:
    """The speakers whose data is in a model, in groups of a `corpus` and its `speakers`."""

    groups: list[dict[str, Any]]  # trained on without a guarantee
    complete: bool  # false if the model may hold others
    protected: list[dict[str, Any]]  # trained on with one

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **vars(self)}


def voided(inputs: Inputs) -> str | None:
    """Why the run has no guarantee, or None if it has one."""
    privacy, cohort = inputs.recipe.privacy, inputs.recipe.cohort
    if not privacy.noisy:
        return "it added no noise"
    if privacy.sigma and privacy.delta and privacy.population:
        one_round = Spend(privacy.sampling, cohort, privacy.population, privacy.sigma * cohort, 1)
        if math.isinf(epsilon_of([one_round], privacy.delta, "rdp")):
            return "its noise is too small to account for"
    if privacy.noise_layers:
        return "it added noise to chosen layers only"
    if inputs.data.train and inputs.data.train.iid:
        return "its users are an IID reshuffle and not speakers"
    return None


def trace(inputs: Inputs) -> tuple[Lineage, Exposure]:
    """The run's lineage and its model's exposure. Refuses a private run whose users are exposed already."""
    train, dev, seed = inputs.data.train, inputs.data.dev, inputs.seed
    private = voided(inputs) is None
    exposure = _exposure(seed) if seed else Exposure([], True, [])
    if train is None:
        if private:
            log.warning(
                "Speaker ids stay on the nodes. Make sure that no user is in the seed or the dev set."
            )
        lineage = _inherit(seed, inputs.recipe.privacy.disjoint) if seed else Lineage()
        lineage.seed_overlap = "not checked" if seed else "no seed"
        return lineage, replace(exposure, complete=False)
    if dev:
        _check_overlap(train, dev.corpus, dev.true_speakers, f"the dev set {dev.path}", private)
        if private and dev.unattributed:
            log.warning(
                f"{dev.unattributed:,} rows of {dev.path} have no speaker, so it was not checked that "
                "they are no user's. Dev scores and transcripts are published without noise."
            )
    for group in exposure.groups if inputs.recipe.mode == "federated" else []:
        _check_overlap(train, group["corpus"], group["speakers"], "the data of the non-private seed", private)
    lineage = Lineage()
    if seed:
        disjoint = inputs.recipe.privacy.disjoint
        for group in exposure.protected if private and disjoint else []:
            if found := _overlap(train, group["corpus"], group["speakers"], "the private seed's data"):
                raise FedvoxError(f"{found}, so the populations are not disjoint. Clear privacy.disjoint.")
        lineage = _inherit(seed, disjoint)
        lineage.seed_overlap = "checked" if exposure.complete else "not checked"
        if private and not exposure.complete:
            log.warning("The seed's speakers are unknown, so it was not checked that no user is among them.")
    own = {"corpus": train.corpus, "speakers": train.true_speakers}
    if private:
        return lineage, replace(exposure, protected=[*exposure.protected, own])
    complete = exposure.complete and not train.unattributed
    return lineage, replace(exposure, groups=[*exposure.groups, own], complete=complete)


def _inherit(seed: ModelFolder, disjoint: bool) -> Lineage:
    statement = seed.statement()
    if statement is None:  # a public pretrained model
        return Lineage()
    if statement.get("canaries"):
        raise FedvoxError(f"{seed.path} comes from an audit, whose canaries spoil it. Choose another init.")
    try:
        ledger, before = Ledger.from_json(statement["ledger"]), Lineage.model_validate(statement["lineage"])
        guaranteed = statement["epsilon"] is not None
        secure = before.secure and (statement["secure"] or not guaranteed)
    except (KeyError, ValidationError, FedvoxError):
        raise FedvoxError(
            f"{seed.privacy} is damaged, so the model's privacy spend is unknown. Restore it from a copy."
        ) from None
    spent = before.set_aside + (ledger.spends if guaranteed else ledger.inherited)
    return Lineage(set_aside=spent, secure=secure) if disjoint else Lineage(inherited=spent, secure=secure)


def _exposure(seed: ModelFolder) -> Exposure:
    """A model's speakers are private, so they are known only to the owner of its run folder."""
    run = RunFolder(seed.path.resolve().parent)
    if run.model != seed.path.resolve() or not os.access(run.speakers, os.R_OK):
        return Exposure([], False, [])
    stored = read_json(run.speakers, FORMAT)
    return Exposure(stored["groups"], stored["complete"], stored.get("protected", []))


def _check_overlap(train: Manifest, corpus: str | None, others: list[str], where: str, private: bool) -> None:
    if found := _overlap(train, corpus, others, where):
        if private:
            raise FedvoxError(
                f"{found}, which voids their guarantee. Keep them apart with `fedvox split`. "
                "If they are other people with the same ids, give each corpus a name with prepare --corpus."
            )
        log.warning(f"{found}, so scores may flatter the model.")


def _overlap(train: Manifest, corpus: str | None, others: list[str], where: str) -> str | None:
    # Ids of different corpora name different people. Where a corpus is unknown they may not.
    shared = sorted(set(train.true_speakers).intersection(others))
    if not shared:
        return None
    found = f"{len(shared):,} speakers of {train.path}, such as {shared[0]!r}, are also in {where}"
    if train.corpus and corpus and train.corpus != corpus:
        log.warning(
            f"By their ids, {found}. They are taken for different people, because the corpora are "
            f"{train.corpus!r} and {corpus!r}. If that is one corpus, prepare both with the same --corpus."
        )
        return None
    return found
