"""Checking that no protected speaker is in a run's dev set or in the data of a non-private earlier model."""

from dataclasses import replace
from pathlib import Path

from fedvox.errors import FedvoxError, log
from fedvox.manifest.index import Manifest
from fedvox.models.folder import ModelFolder, find_model
from fedvox.runs.lineage import Lineage, SeenSpeakers, read_lineage, read_seen_speakers
from fedvox.training.setup.inputs import Inputs, no_guarantee_reason


def trace_lineage(inputs: Inputs) -> tuple[Lineage, SeenSpeakers]:
    """The budget that the run inherits, and the speakers in its model before round 1.

    Refuses users who were seen without noise.
    """
    train, dev, private = inputs.train, inputs.dev, no_guarantee_reason(inputs) is None
    if train and dev:
        _check_overlap(train, dev.corpus, dev.true_speakers, f"the dev set {dev.path}", private)
        if private and dev.unattributed:
            log.warning(
                f"{dev.unattributed:,} rows of {dev.path} have no speaker, so it was not checked that "
                "they are no user's. Dev scores and transcripts are published without noise."
            )
    earlier, seen = _earlier_models(inputs, private), SeenSpeakers([], True, [])
    for role, model in earlier:
        its = read_seen_speakers(model)
        _check_earlier_model(inputs, role, its, private)
        seen = SeenSpeakers(
            seen.groups + its.groups, seen.complete and its.complete, seen.protected + its.protected
        )
    lineage = read_lineage([model for _, model in earlier], inputs.recipe.privacy.disjoint)
    if earlier:
        overlap = "checked" if train and seen.complete else "not checked"
        lineage = lineage.model_copy(update={"seed_overlap": overlap})
    if train is None and private:
        manifests = "dev" + " or data.public" * bool(inputs.public)
        models = "the seed model" + " or the teacher" * bool(inputs.teacher.folder)
        log.warning(
            f"Speaker ids stay on the nodes. Make sure that no user is in {manifests} or in {models}."
        )
    if inputs.public:
        _check_public(inputs.public, inputs, seen)
        seen = with_speakers(seen, inputs.public, protected=False)
    return lineage, seen


def with_speakers(seen: SeenSpeakers, manifest: Manifest | None, protected: bool) -> SeenSpeakers:
    """The speakers of a model that is then trained on this manifest, or on nodes if there is none."""
    if manifest is None:
        return replace(seen, complete=False)
    own = {"corpus": manifest.corpus, "speakers": manifest.true_speakers}
    if protected:
        return replace(seen, protected=[*seen.protected, own])
    return replace(seen, groups=[*seen.groups, own], complete=seen.complete and not manifest.unattributed)


def _check_public(public: Manifest, inputs: Inputs, seen: SeenSpeakers) -> None:
    """A user there would have no guarantee, and a dev speaker there would flatter the baseline."""
    if public.unattributed:
        raise FedvoxError(
            f"{public.unattributed:,} rows of data.public, {public.path}, have no speaker, so it cannot be "
            "checked that they are no user's. Add the speakers."
        )
    others = [
        (each["corpus"], each["speakers"], "an earlier model's private data") for each in seen.protected
    ]
    for key, manifest in (("data.train", inputs.train), ("data.dev", inputs.dev)):
        others += [(manifest.corpus, manifest.true_speakers, f"{key}, {manifest.path}")] if manifest else []
    for other in others:
        if found := _overlap(public, *other):
            raise FedvoxError(
                f"{found}. The speakers of data.public may be neither users nor dev speakers. Keep them "
                "apart with `fedvox split`."
            )


def _earlier_models(inputs: Inputs, private: bool) -> list[tuple[str, ModelFolder]]:
    """Those that the run learns from, each once, and what a message calls them."""
    found = [("seed model", inputs.seed_model)] if inputs.seed_model else []
    found += [("teacher", inputs.teacher.folder)] if inputs.teacher.folder else []
    # `fedvox label` marks rows with a folder's absolute path. Any other name is taken for a public model's.
    for name in sorted(inputs.train.teachers) if inputs.train else ():
        try:
            found += [("teacher", find_model(name))] if Path(name).is_absolute() else []
        except FedvoxError:
            if private and not inputs.teacher.folder:
                log.warning(
                    f"{name} has labelled rows of data.train, and is no longer there. If it was trained on "
                    "these users, name it as data.teacher, so that its spend counts."
                )
    distinct = {model.path.resolve(): (role, model) for role, model in reversed(found)}
    return list(reversed(distinct.values()))


def _check_earlier_model(inputs: Inputs, role: str, seen: SeenSpeakers, private: bool) -> None:
    train, dev, recipe = inputs.train, inputs.dev, inputs.recipe
    for group in seen.protected:
        where = group["corpus"], group["speakers"], f"the private {role}'s data"
        if dev:
            _check_overlap(dev, *where, private)
        if train and private and recipe.privacy.disjoint and (found := _overlap(train, *where)):
            raise FedvoxError(f"{found}, so the populations are not disjoint. Clear privacy.disjoint.")
    if train is None:
        return
    for group in seen.groups if recipe.mode == "federated" else []:
        _check_overlap(
            train, group["corpus"], group["speakers"], f"the data of the non-private {role}", private
        )
    if private and not seen.complete:
        log.warning(f"The {role}'s speakers are unknown, so overlap with the users was not checked.")


def _check_overlap(
    manifest: Manifest, corpus: str | None, others: list[str], where: str, private: bool
) -> None:
    if found := _overlap(manifest, corpus, others, where):
        if private:
            raise FedvoxError(
                f"{found}, so epsilon would not cover them. Keep them apart with `fedvox split`. "
                "If they are other people with the same ids, give each corpus a name with prepare --corpus."
            )
        log.warning(f"{found}, so scores may flatter the model.")


def _overlap(manifest: Manifest, corpus: str | None, others: list[str], where: str) -> str | None:
    # Ids of different corpora name different people. Where a corpus is unknown they may not.
    shared = sorted(set(manifest.true_speakers).intersection(others))
    if not shared:
        return None
    found = f"{len(shared):,} speakers of {manifest.path}, such as {shared[0]!r}, are also in {where}"
    if manifest.corpus and corpus and manifest.corpus != corpus:
        log.warning(
            f"By their ids, {found}. They are taken for different people, because the corpora are "
            f"{manifest.corpus!r} and {corpus!r}. If that is one corpus, prepare both with the same --corpus."
        )
        return None
    return found
