"""A node's side of a round: draw its own speakers, train them, clip each and sum."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import torch

from fedvox.data.manifest import Manifest
from fedvox.deploy.payload import pack, unpack
from fedvox.deploy.protocol import VERSION, RoundRequest, Status, frozen_digest, reply_tensors
from fedvox.errors import FedvoxError, log
from fedvox.federated.aggregators import WorkerAllReduce
from fedvox.federated.client import Client
from fedvox.privacy.clipped_sum import RoundTerms
from fedvox.privacy.clipping import Clipper
from fedvox.privacy.plan import plan_of
from fedvox.privacy.sampling import Sampler
from fedvox.recipe.schema import Recipe
from fedvox.speech.features.cache import FeatureCache
from fedvox.speech.hardware import choose_device, choose_precision
from fedvox.speech.task import SpeechTask, check_utterances
from fedvox.storage.find_model import find_model
from fedvox.training.budget import new_key, uncalibrated_spend
from fedvox.training.federated import rehearse
from fedvox.training.seed_model import round_zero_model
from fedvox.training.trainer import speech_task


class _FaultError(Exception):
    def __init__(self, status: Status) -> None:
        self.status = status


def answer(
    recipe: Recipe, config: Mapping[str, object], order: RoundRequest, weights: bytes | None
) -> tuple[Status, bytes]:
    """The reply to a round, or with no `weights` to the check that precedes the rounds. It never raises.

    `config` is the node's own: its `manifest`, and the folder of the `seed` unless that is on the hub.
    """
    try:
        with ExitStack() as stack, _report_as(Status.MODEL):
            return Status.READY, _work(recipe, config, order, weights, stack)
    except _FaultError as fault:
        return fault.status, b""


def _work(
    recipe: Recipe, config: Mapping[str, object], order: RoundRequest, weights: bytes | None, stack: ExitStack
) -> bytes:
    with _report_as(Status.VERSION):
        if order.version != VERSION:
            raise FedvoxError("The server runs another version of fedvox. Install the same one here.")
    with _report_as(Status.MANIFEST):
        manifest = _manifest(config)
    with _report_as(Status.SEED):
        name = Path(str(config["seed"])) if "seed" in config else recipe.init
        model, _ = round_zero_model(recipe, find_model(name) if name and recipe.init else None)
        if frozen_digest(model) != order.fixed:
            raise FedvoxError("The seed model differs from the server's. Copy it again, and set seed=...")
    # Under `auto`, a CPU follows a run that has stored bfloat16 only if it has the hardware.
    device = choose_device(recipe.device)
    model.to(device).prepare_to_run(choose_precision(recipe.precision, device, order.precision == "bfloat16"))
    cache = stack.enter_context(closing(FeatureCache(recipe.cache.gigabytes, model.extractor)))
    task = speech_task(recipe, manifest, model, cache)
    client = Client(model, task, recipe.client, recipe.seed)
    if weights is None:
        rehearse(model, client, task)
        with _report_as(Status.MANIFEST):
            check_utterances(manifest, model.objective)
            _fill_cache(task)
        return b""
    own = client.weights
    own.flat.copy_(torch.cat([each.flatten() for each in unpack(weights, own.named(own.flat)).values()]))
    clipper = Clipper(recipe.privacy, own.sizes).with_bound(order.clip or None)
    terms = RoundTerms(plan_of(uncalibrated_spend(recipe)), order.round, clipper)
    # A secret key here is this node's own, and serves one round.
    speakers = WorkerAllReduce(client, Sampler(manifest.speakers, new_key(recipe)), tolerates_errors=True)
    summed, diagnostics = speakers.gather(terms, own, diagnose=False)
    if diagnostics["failure"]:
        log.warning(f"{diagnostics['failed']} speakers count as zero in this round: {diagnostics['failure']}")
    manifest.check_unedited()
    return pack(reply_tensors(own.named(summed.total), summed.votes))


def _fill_cache(task: SpeechTask) -> None:
    """Extract every clip now. In a round that would take long, and longer for some cohorts than others."""
    manifest, failed = task.manifest, 0
    for speaker in manifest.speakers:
        rows = task.trainable(manifest.rows(speaker))
        try:
            for batch in task.split(rows):
                task.cache.features([manifest[row] for row in batch.tolist()])
        except FedvoxError as error:
            log.warning(f"Speaker {speaker!r} will count as zero: {error}")
            failed += 1
    if failed == len(manifest.speakers):
        raise FedvoxError(f"No speaker of {manifest.path} can be trained. Check the paths of its audio.")


def _manifest(config: Mapping[str, object]) -> Manifest:
    if "manifest" not in config:
        raise FedvoxError("""Start this node with --node-config 'manifest="FILE.jsonl"'.""")
    manifest = Manifest(str(config["manifest"]))
    if manifest.iid or manifest.unattributed:
        raise FedvoxError(f"Every row of {manifest.path} must name the person who spoke it.")
    return manifest


@contextmanager
def _report_as(status: Status) -> Iterator[None]:
    """Report any error to the server as `status` alone. Flower would send the exception's text."""
    try:
        yield
    except _FaultError:
        raise
    except Exception as error:
        log.error(f"This node cannot take part: {error}", exc_info=not isinstance(error, FedvoxError))
        raise _FaultError(status) from None
