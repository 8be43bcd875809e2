"""Checking that no protected speaker is in a run's dev set or in the data of a non-private earlier model.

Speakers are compared by their ids, and through the ledger of people by their recordings.
"""

from dataclasses import replace

import numpy as np

from fedvox.errors import FedvoxError, log
from fedvox.manifest.index import Manifest
from fedvox.privacy.people.ledger import PeopleLedger
from fedvox.privacy.people.register import RegisteredSpeakers
from fedvox.runs.earlier_models import EarlierModel, know_model, teachers_of_rows
from fedvox.runs.identities import roster_of
from fedvox.runs.lineage import Lineage, SeenSpeakers, read_lineage
from fedvox.training.setup.inputs import Inputs, no_guarantee_reason
from fedvox.training.setup.stated_by_rows import common_teachers


def earlier_models(inputs: Inputs, ledger: PeopleLedger) -> list[EarlierModel]:
    """Those that the run learns from, each once."""
    named: dict[str, EarlierModel] = {}
    for role, folder in (("seed model", inputs.seed_model), ("teacher", inputs.teacher.folder)):
        if folder:
            model = know_model(ledger, folder, role)
            first = named.get(model.digest, replace(model, licences=[]))
            named[model.digest] = replace(first, licences=first.licences + model.licences)
    models, private = list(named.values()), no_guarantee_reason(inputs) is None
    if inputs.public:
        models += teachers_of_rows(ledger, inputs.public, models, private)
    if inputs.train and (teachers := teachers_of_rows(ledger, inputs.train, models, private)):
        models += common_teachers(inputs.train, teachers) if private else teachers
    return models


def trace_lineage(
    inputs: Inputs,
    ledger: PeopleLedger,
    earlier: list[EarlierModel],
    users: RegisteredSpeakers | None,
    set_aside: bool,
) -> tuple[Lineage, SeenSpeakers]:
    """The budget that the run inherits, and the speakers in its model before round 1.

    Refuses users who were seen without noise. A deployed run has no `users` here.
    """
    train, dev, private = inputs.train, inputs.dev, no_guarantee_reason(inputs) is None
    checked = _Speakers(train, users) if train and users else None
    in_dev = _Speakers(dev, ledger.identify(roster_of(dev))) if dev else None
    if checked and dev and in_dev:
        where = f"the dev set {dev.path}"
        shared = checked.overlap(where, [_group(dev)], ledger.same(checked.people, in_dev.people))
        _refuse_overlap(shared, private)
        if private and dev.unattributed:
            log.warning(
                f"{dev.unattributed:,} rows of {dev.path} have no speaker, so it was not checked that "
                "they are no user's. Dev scores are published without noise."
            )
    seen = SeenSpeakers([], True, [])
    for model in earlier:
        _check_earlier_model(inputs, ledger, model, checked, in_dev, set_aside)
        its = model.seen
        seen = SeenSpeakers(
            seen.groups + its.groups, seen.complete and its.complete, seen.protected + its.protected
        )
    lineage = read_lineage([model.spent for model in earlier], set_aside)
    if earlier:
        overlap = "checked" if train and all(model.complete for model in earlier) else "not checked"
        lineage = lineage.model_copy(update={"seed_overlap": overlap})
    if not private and (any(model.untraced for model in earlier) or (train and train.unattributed)):
        lineage = lineage.model_copy(update={"untraced": True})
    if train is None and private:
        manifests = "dev" + " or data.public" * bool(inputs.public)
        models = "the seed model" + " or the teacher" * bool(inputs.teacher.folder)
        log.warning(
            f"Speaker ids stay on the nodes. Make sure that no user is in {manifests} or in {models}."
        )
    if inputs.public:
        others = {"data.train": checked, "data.dev": in_dev}
        _check_public(inputs.public, ledger, earlier, {key: value for key, value in others.items() if value})
        seen = with_speakers(seen, inputs.public, protected=False)
    return lineage, seen


def with_speakers(seen: SeenSpeakers, manifest: Manifest | None, protected: bool) -> SeenSpeakers:
    """The speakers of a model that is then trained on this manifest, or on nodes if there is none."""
    if manifest is None:
        return replace(seen, complete=False)
    if protected:
        return replace(seen, protected=[*seen.protected, _group(manifest)])
    complete = seen.complete and not manifest.unattributed
    return replace(seen, groups=[*seen.groups, _group(manifest)], complete=complete)


class _Speakers:
    """Some of a manifest's speakers. Messages count them and name none, since a console may be logged."""

    def __init__(self, manifest: Manifest, people: RegisteredSpeakers) -> None:
        self.manifest, self.people = manifest, people

    def overlap(self, where: str, groups: list[dict], known: np.ndarray) -> str | None:
        """Those whose ids are in one of the `groups`, or whom the ledger has `known` to be there."""
        shared, path = known.copy(), self.manifest.path
        for group in groups:
            same_ids, corpora = self.people.among(group["speakers"]), (self.manifest.corpus, group["corpus"])
            # Ids of different corpora name different people. Where a corpus is unknown they may not.
            if not all(corpora) or corpora[0] == corpora[1]:
                shared |= same_ids
            elif count := int((same_ids & ~known).sum()):
                log.warning(
                    f"By their ids, {count:,} speakers of {path} are also in {where}. They are taken for "
                    f"different people, because the corpora are {corpora[0]!r} and {corpora[1]!r}. If that "
                    "is one corpus, prepare both with the same --corpus."
                )
        return f"{shared.sum():,} speakers of {path} are also in {where}" if shared.any() else None

    def in_model(self, ledger: PeopleLedger, model: EarlierModel, private: bool, where: str) -> str | None:
        """Those whom the model was trained on, with a guarantee or without one."""
        keys = [key for key in model.charges if ledger.is_private(key) == private]
        groups = model.seen.protected if private else model.seen.groups
        return self.overlap(where, groups, ledger.holds(keys, self.people))


def _group(manifest: Manifest) -> dict:
    return {"corpus": manifest.corpus, "speakers": manifest.true_speakers}


def _check_public(
    public: Manifest, ledger: PeopleLedger, earlier: list[EarlierModel], others: dict[str, _Speakers]
) -> None:
    """A user there would have no guarantee, and a dev speaker there would flatter the baseline."""
    if public.unattributed:
        raise FedvoxError(
            f"{public.unattributed:,} rows of data.public, {public.path}, have no speaker, so it cannot be "
            "checked that they are no user's. Add the speakers."
        )
    own = _Speakers(public, ledger.identify(roster_of(public)))
    overlaps = [own.in_model(ledger, model, True, "an earlier model's private data") for model in earlier]
    for key, other in others.items():
        where, known = f"{key}, {other.manifest.path}", ledger.same(own.people, other.people)
        overlaps.append(own.overlap(where, [_group(other.manifest)], known))
    for shared in filter(None, overlaps):
        raise FedvoxError(
            f"{shared}. The speakers of data.public may be neither users nor dev speakers. Keep them "
            "apart with `fedvox split`."
        )


def _check_earlier_model(
    inputs: Inputs,
    ledger: PeopleLedger,
    model: EarlierModel,
    users: _Speakers | None,
    dev: _Speakers | None,
    set_aside: bool,
) -> None:
    private, role = no_guarantee_reason(inputs) is None, model.role
    if count := ledger.withdrawn_from(model.charges):
        log.warning(f"The {role} holds data of {count:,} people who have withdrawn. So will this model.")
    if dev:
        _refuse_overlap(dev.in_model(ledger, model, True, f"the private {role}'s data"), private)
    if users is None:
        return
    if (
        private
        and set_aside
        and (shared := users.in_model(ledger, model, True, f"the private {role}'s data"))
    ):
        raise FedvoxError(f"{shared}, so the populations are not disjoint. Clear privacy.disjoint.")
    if inputs.recipe.mode == "federated":
        _refuse_overlap(users.in_model(ledger, model, False, f"the data of the non-private {role}"), private)
    if private and model.untraced and not inputs.recipe.privacy.disjoint:
        raise FedvoxError(
            f"The {role} {model.name} has learnt from speakers whom the ledger of people does not know, and "
            "without a guarantee, so it cannot be checked that they are no users. Name its whole run folder, "
            "or declare with privacy.disjoint=true that no user was in its training or its teachers'."
        )
    if private and not model.complete:
        log.warning(f"The {role}'s speakers are unknown, so overlap with the users was not checked.")


def _refuse_overlap(shared: str | None, private: bool) -> None:
    if shared and private:
        raise FedvoxError(
            f"{shared}, so epsilon would not cover them. Keep them apart with `fedvox split`. "
            "If they are other people with the same ids, give each corpus a name with prepare --corpus."
        )
    if shared:
        log.warning(f"{shared}, so scores may flatter the model.")
