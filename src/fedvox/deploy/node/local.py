"""A node's side of a round: draw its own speakers, train them, clip each and sum."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from fedvox.deploy.payload import pack, unpack
from fedvox.deploy.protocol import RoundRequest, Status, computation_digest, frozen_digest, reply_tensors
from fedvox.errors import FedvoxError, log
from fedvox.federated.all_reduce import WorkerAllReduce
from fedvox.federated.client import Client
from fedvox.federated.failures import UpdatesFailedError, describe, most_fail
from fedvox.manifest.index import Manifest
from fedvox.models.core.hardware import choose_device, choose_precision
from fedvox.models.folder import find_seed_model
from fedvox.privacy.accounting.epsilon import check_delta
from fedvox.privacy.mechanism.clipped_sum import ClippedSum, RoundTerms
from fedvox.privacy.mechanism.clipping import Clipper
from fedvox.privacy.plan import Plan, Sampler, plan_of
from fedvox.recipe.schema import Recipe
from fedvox.speech.settings import Precision
from fedvox.training.setup.check import UnusableDataError, check_training
from fedvox.training.setup.inputs import common_languages, teacher_of
from fedvox.training.setup.machine import precision_of
from fedvox.training.setup.seed_model import family_of_run, round_zero_model
from fedvox.training.setup.specification import new_key
from fedvox.training.setup.task import open_task


class NodeError(FedvoxError):
    """The operator gets the message, and the server only the status."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class Node:
    """A model and a manifest, loaded once, and labelled here if the recipe has a teacher.

    `labels` is the folder that keeps the labels. `seed` and `teacher` are those models' folders, unless they
    are on the hub.
    """

    def __init__(
        self,
        recipe: Recipe,
        manifest: str | Path,
        labels: Path,
        seed: Path | None = None,
        teacher: Path | None = None,
    ) -> None:
        self.recipe = recipe
        with report_as(Status.MANIFEST):
            # One row must not cost the whole node.
            self.manifest = Manifest(manifest, skip_bad_rows=True, to_label=bool(recipe.data.teacher))
            if self.manifest.iid or not self.manifest.speakers:
                raise FedvoxError(f"The rows of {manifest} must name the people who spoke them.")
        with report_as(Status.SEED):
            seed_model = find_seed_model(seed or recipe.init) if recipe.init else None
            self._model, _ = round_zero_model(recipe, seed_model)
            listed = (
                common_languages(self.manifest) if recipe.data.teacher and self.manifest.languages else ()
            )
            self._teacher = teacher_of(recipe, listed, teacher)
            self._fixed = frozen_digest(self._model, self._teacher.digest)
        with report_as(Status.MODEL):
            # Several nodes on one machine may share the folder of labels.
            out = labels / f"{hashlib.sha256(bytes(self.manifest.path.resolve())).hexdigest()[:16]}.jsonl"
            self._teacher.label(self.manifest, out)
            self.manifest = self._teacher.labelled(self.manifest, out)
            self._device = choose_device(recipe.device)
            self._prepare(precision_of(recipe, family_of_run(seed_model)))
            self._computation = computation_digest(recipe, self._model)

    @property
    def _unusable(self) -> Status:
        return Status.SPEAKER if len(self.manifest.speakers) == 1 else Status.MANIFEST

    def _prepare(self, precision: Precision) -> None:
        recipe, model = self.recipe, self._model.to(self._device)
        model.prepare_to_run(precision)
        self._task = open_task(recipe, self._teacher, model, self.manifest)
        self.client = Client(model, self._task, recipe.client, recipe.seed)

    def close(self) -> None:
        self._task.cache.close()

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
        for speaker in speakers if self.recipe.cache.gigabytes else ():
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
                Status.TERMS,
                "The server has another recipe, or its model has other trainable layers. Copy its folder "
                "node/ again, and install its versions of fedvox and of the model's code.",
            )

    def load_weights(self, weights: bytes, scales: tuple[float, ...]) -> None:
        own = self.client.weights
        if len(scales) not in (0, len(own.sizes)):
            raise FedvoxError(f"The server sent {len(scales)} scales for {len(own.sizes)} layers.")
        self.client.scales = scales
        own.flat.copy_(torch.cat([each.flatten() for each in unpack(weights, own.named(own.flat)).values()]))

    def sum_round(self, plan: Plan, number: int, clip: float | None) -> tuple[ClippedSum, bool]:
        """The clipped sum of a cohort that is drawn here, and whether most of this node's updates fail."""
        own = self.client.weights
        terms = RoundTerms(plan, number, Clipper(self.recipe.privacy, own.sizes).with_bound(clip))
        # A secret key here is this node's own, and serves one round.
        sampler = Sampler(self.manifest.speakers, new_key(self.recipe))
        speakers = WorkerAllReduce(self.client, sampler, tolerates_errors=True)
        summed, diagnostics = speakers.sum_cohort(terms, own, diagnose=False)
        if diagnostics["failure"]:
            log.warning(
                f"{diagnostics['failed']} speakers count as zero in this round: {diagnostics['failure']}"
            )
        self.manifest.check_unedited()
        # A node of one speaker is seldom drawn, so it could not otherwise tell that it is broken.
        if (
            most_fail(diagnostics["failed"], diagnostics["cohort"])
            or len(sampler.users) == 1 > diagnostics["cohort"]
        ):
            try:
                speakers.check_updates(terms, own, diagnostics)
            except UpdatesFailedError as error:
                log.error(f"Most of this node's updates fail. {error}")
                return summed, True
        return summed, False

    def answer(self, request: RoundRequest, weights: bytes | None) -> tuple[Status, bytes]:
        """The reply to a round of a trusted server, or with no `weights` to its check."""
        self.check_request(request)
        # Under `auto`, a CPU follows a run that has stored bfloat16 only if it has the hardware.
        precision = choose_precision(self.recipe.precision, self._device, request.precision == "bfloat16")
        if precision != self._model.compute_precision:
            self.close()
            self._prepare(precision)
        if weights is None:
            self.check()
            return Status.READY, b""
        self.load_weights(weights, request.scales)
        plan = plan_of(self.recipe.privacy.spend(self.recipe.cohort, self.recipe.rounds))
        summed, failing = self.sum_round(plan, request.round, request.clip or None)
        # The sum is sent even so: one more failing speaker must not decide whether the others count.
        payload = pack(reply_tensors(self.client.weights.named(summed.total), summed.votes))
        return Status.FAILING if failing else Status.READY, payload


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
