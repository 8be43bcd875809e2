"""A node's side of a round: draw its own speakers, train them, clip each and sum."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedvox.deploy.node.attempts import positions_of
from fedvox.deploy.node.budget import Part, SiteBudget
from fedvox.deploy.node.clock import SpeakerClock, TimedClient
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.payload import pack, unpack
from fedvox.deploy.protocol import (
    SCORE,
    RoundRequest,
    Status,
    computation_digest,
    frozen_digest,
    reply_tensors,
)
from fedvox.errors import FedvoxError, log
from fedvox.evaluation.held_out import Counts, bounded_sum
from fedvox.federated.all_reduce import WorkerAllReduce
from fedvox.federated.failures import UpdatesFailedError, describe, most_fail
from fedvox.manifest.index import Manifest
from fedvox.models.core.hardware import choose_device, choose_precision
from fedvox.models.folder import find_seed_model
from fedvox.optim.average import swapped
from fedvox.privacy.accounting.epsilon import check_delta
from fedvox.privacy.held_out import split_users
from fedvox.privacy.mechanism.clipped_sum import ClippedSum, RoundTerms
from fedvox.privacy.mechanism.clipping import Clipper
from fedvox.privacy.people.ledger import PeopleLedger, open_ledger
from fedvox.privacy.plan import Plan, Sampler, plan_of
from fedvox.recipe.schema import Recipe
from fedvox.speech.settings import Precision
from fedvox.training.held_out import count_errors_of, write_exact_score
from fedvox.training.setup.check import UnusableDataError, check_training
from fedvox.training.setup.inputs import teacher_of
from fedvox.training.setup.machine import precision_of
from fedvox.training.setup.seed_model import family_of_run, round_zero_model
from fedvox.training.setup.speaker_ids import check_ids_are_people
from fedvox.training.setup.specification import new_key
from fedvox.training.setup.stated_by_rows import languages_of_users
from fedvox.training.setup.task import open_task


class NodeError(FedvoxError):
    """The operator gets the message, and the server only the status."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class Node:
    """A model and a manifest, loaded once, and labelled here if the recipe has a teacher.

    `seed` and `teacher` are those models' folders, unless they are on the hub.
    """

    def __init__(
        self,
        recipe: Recipe,
        manifest: str | Path,
        state: NodeState,
        seed: Path | None = None,
        teacher: Path | None = None,
    ) -> None:
        self.recipe, self._state = recipe, state
        with report_as(Status.MANIFEST):
            # One row must not cost the whole node.
            self.manifest = Manifest(manifest, skip_bad_rows=True, to_label=bool(recipe.data.teacher))
            if self.manifest.iid or not self.manifest.speakers:
                raise FedvoxError(f"The rows of {manifest} must name the people who spoke them.")
            self.budget = SiteBudget(self.manifest, recipe, state)
            if (people := self.budget.people()).withdrawn.all():
                raise FedvoxError(
                    f"Every speaker of {manifest} has withdrawn, so this node cannot take part."
                )
            self.manifest = self.manifest.without(people.speakers[people.withdrawn].tolist())
            if recipe.privacy.noisy and recipe.privacy.unit == "person":
                check_ids_are_people(self.manifest, people)
        self._transcribed = self.manifest  # without a teacher's labels
        self.training, self.held_out = split_users(self.manifest.speakers, recipe.data.held_out)
        self._seed_counts: dict[str, Counts] = {}
        with report_as(Status.SEED):
            seed_model = find_seed_model(seed or recipe.init) if recipe.init else None
            self._model, _ = round_zero_model(recipe, seed_model)
            listed = languages_of_users(self.manifest, recipe) if recipe.data.teacher else ()
            self._teacher = teacher_of(recipe, listed, teacher)
            self._fixed = frozen_digest(self._model, self._teacher.digest)
        with report_as(Status.MANIFEST):
            self.budget.check_models(seed_model, self._teacher.folder)
        with report_as(Status.MODEL):
            # Several nodes on one machine may share the folder of labels.
            name = hashlib.sha256(bytes(self.manifest.path.resolve())).hexdigest()[:16]
            out = state.path / "labels" / f"{name}.jsonl"
            self._teacher.label(self.manifest, out)
            self.manifest = self._teacher.labelled(self.manifest, out)
            self._device = choose_device(recipe.device)
            self._prepare(precision_of(recipe, family_of_run(seed_model)))
            self._computation = computation_digest(recipe, self._model)
            self._seed_weights = self.client.weights.flat.clone() if self.held_out else torch.zeros(0)

    @property
    def _unusable(self) -> Status:
        return Status.SPEAKER if len(self.manifest.speakers) == 1 else Status.MANIFEST

    def _prepare(self, precision: Precision) -> None:
        recipe, model = self.recipe, self._model.to(self._device)
        model.prepare_to_run(precision)
        self._task = open_task(recipe, self._teacher, model, self.manifest)
        self.client = TimedClient(model, self._task, recipe.client, recipe.seed)

    def close(self) -> None:
        self._task.cache.close()
        self.budget.give_back()

    def admit(
        self, ledger: PeopleLedger, parts: list[Part], scoring: bool, round_number: int | None = None
    ) -> list[str]:
        """Charge an attempt in the ledger of people, and return the speakers who may be in it."""
        admitted = self.budget.admit(ledger, parts, scoring, round_number)
        return [speaker for speaker in (self.held_out if scoring else self.training) if speaker in admitted]

    def check(self) -> None:
        """Make a run's check, and extract every clip: in a round that would take longer for some cohorts."""
        privacy, speakers = self.recipe.privacy, self.manifest.speakers
        if unattributed := self.manifest.unattributed:
            log.warning(f"{unattributed:,} rows of {self.manifest.path} name no speaker, and are left out.")
        with report_as(self._unusable):
            self._teacher.check_rows(self.manifest, self._model.objective)
            if privacy.noisy and privacy.delta:
                check_delta(privacy.delta, len(speakers))
        with report_as(Status.MODEL):
            try:
                check_training(self._model, self._task, self.recipe)
            except UnusableDataError as error:
                raise NodeError(self._unusable, str(error)) from None
        task = self._task
        for speaker in self.training if self.recipe.cache.gigabytes else ():
            try:
                for clip in task.cached_clips(task.trainable(self.manifest.rows(speaker))):
                    if not task.cache.holds(clip):
                        task.cache.features([clip])
            except Exception as error:
                log.warning(f"Speaker {speaker!r} will count as zero: {describe(error)}")

    def check_request(self, request: RoundRequest) -> None:
        """Refuse a server that expects another computation than this node's."""
        if request.fixed != self._fixed:
            raise NodeError(
                Status.SEED, "The seed model differs from the server's, or the teacher does. Copy it again."
            )
        if request.computation != self._computation:
            raise NodeError(
                Status.POLICY,
                "The server has another recipe, or its model has other trainable layers. Copy its folder "
                "node/ again, and install its versions of fedvox and of the model's code.",
            )

    def load_weights(self, weights: bytes, scales: tuple[float, ...]) -> None:
        own = self.client.weights
        if len(scales) not in (0, len(own.sizes)):
            raise FedvoxError(f"The server sent {len(scales)} scales for {len(own.sizes)} layers.")
        self.client.scales = scales
        own.flat.copy_(
            torch.cat([layer.flatten() for layer in unpack(weights, own.named(own.flat)).values()])
        )

    def sum_round(
        self, plan: Plan, number: int, clip: float | None, speakers: list[str], clock: SpeakerClock | None
    ) -> ClippedSum:
        """The clipped sum of a cohort that is drawn here from `speakers`."""
        self.client.clock = clock
        return self._sum_cohort(self._cohort(speakers), self._round(plan, number, clip))[0]

    def score_seed(self, clock: SpeakerClock | None = None) -> None:
        """Count the seed model's errors on the held-out speakers."""
        if self.held_out:
            with swapped([self.client.weights.flat], [self._seed_weights]):
                timing = clock.timing if clock else nullcontext
                self._seed_counts = count_errors_of(self.held_out, self._transcribed, self._model, timing)

    def score(self, speakers: list[str], clock: SpeakerClock | None = None) -> np.ndarray:
        """The bounded sum for the seed and the loaded weights. The exact score stays on this node."""
        timing = clock.timing if clock else nullcontext
        counts = count_errors_of(speakers, self._transcribed, self._model, timing)
        self._transcribed.check_unedited()
        with suppress(OSError, FedvoxError):  # The reply matters more.
            write_exact_score(self._state.path, self._seed_counts, counts)
        return bounded_sum(self._seed_counts, counts)

    def answer(self, request: RoundRequest, weights: bytes | None) -> tuple[Status, bytes]:
        """The reply to a round of a trusted server, or with no `weights` to its check."""
        self.check_request(request)
        # Under `auto`, a CPU follows a run that has stored bfloat16 only if it has the hardware.
        precision = choose_precision(self.recipe.precision, self._device, request.precision == "bfloat16")
        if precision != self._model.compute_precision:
            self._task.cache.close()
            self._prepare(precision)
        parts = [
            Part(
                replace(spend, run=request.run),
                positions_of(self.recipe.data.held_out, scoring),
                request.epsilon,
            )
            for spend, scoring in zip(request.spends, (False, True), strict=False)
        ]
        if weights is None:
            with report_as(Status.BUDGET):
                self.budget.check(parts)
            self.check()
            return Status.READY, b""
        self.load_weights(weights, request.scales)
        with open_ledger() as ledger:
            speakers = self.admit(ledger, parts, request.scoring, 0 if request.scoring else request.round)
        if request.scoring:
            self.score_seed()
            return Status.READY, pack({SCORE: torch.from_numpy(self.score(speakers))})
        plan = plan_of(self.recipe.privacy.spend(self.recipe.cohort, self.recipe.rounds))
        cohort, round_terms = (
            self._cohort(speakers),
            self._round(plan, request.round, request.clip or None),
        )
        summed, diagnostics = self._sum_cohort(cohort, round_terms)
        status, own = Status.READY, self.client.weights
        # A node of one speaker is seldom drawn, so it could not otherwise tell that it is broken.
        undrawn = len(speakers) == 1 > diagnostics["cohort"]
        if undrawn or most_fail(diagnostics["failed"], diagnostics["cohort"]):
            try:
                cohort.check_updates(round_terms, own, diagnostics)
            except UpdatesFailedError as error:
                log.error(f"Most of this node's updates fail. {error}")
                status = Status.FAILING
        # The sum is sent even so: one more failing speaker must not decide whether the others count.
        return status, pack(reply_tensors(own.named(summed.total), summed.votes))

    def _round(self, plan: Plan, number: int, clip: float | None) -> RoundTerms:
        return RoundTerms(
            plan, number, Clipper(self.recipe.privacy, self.client.weights.sizes).with_bound(clip)
        )

    def _cohort(self, speakers: list[str]) -> WorkerAllReduce:
        """A secret key here is this node's own, and serves one round."""
        return WorkerAllReduce(self.client, Sampler(speakers, new_key(self.recipe)), tolerates_errors=True)

    def _sum_cohort(
        self, cohort: WorkerAllReduce, round_terms: RoundTerms
    ) -> tuple[ClippedSum, dict[str, Any]]:
        summed, diagnostics = cohort.sum_cohort(round_terms, self.client.weights, diagnose=False)
        if failure := diagnostics["failure"]:
            log.warning(message := f"{diagnostics['failed']} speakers count as zero in this round: {failure}")
            self._state.activity.fault(message)
        self.manifest.check_unedited()
        return summed, diagnostics


@contextmanager
def report_as(status: Status) -> Iterator[None]:
    """Turn any error into a NodeError. Flower would send the server an exception's text."""
    try:
        yield
    except NodeError:
        raise
    except Exception as error:
        if not isinstance(error, FedvoxError):
            log.exception("An unexpected error occurred.")
        raise NodeError(status, describe(error)) from None
