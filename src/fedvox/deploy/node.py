"""A node's side of a round: draw its own speakers, train them, clip each and sum."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fedvox.data.manifest import Manifest
from fedvox.deploy.payload import pack, unpack
from fedvox.deploy.protocol import VERSION, Order, Status, by_name, fixed_digest, reply_tensors
from fedvox.errors import FedvoxError
from fedvox.federated.client import Client
from fedvox.privacy.collector import Collector
from fedvox.runs.beginning import first_model, new_key, uncalibrated
from fedvox.runs.federated import rehearse
from fedvox.runs.machine import choose_device, precision_before_the_key
from fedvox.runs.recipe import Recipe
from fedvox.runs.seeds import find_model
from fedvox.runs.trainer import speech_task
from fedvox.speech.features.cache import FeatureCache
from fedvox.speech.task import SpeechTask, check_utterances

log = logging.getLogger("fedvox")


class _FaultError(Exception):
    def __init__(self, status: Status) -> None:
        self.status = status


def answer(
    recipe: Recipe, config: Mapping[str, object], order: Order, weights: bytes | None
) -> tuple[Status, bytes]:
    """The reply to a round, or with no `weights` to the check that precedes the rounds. It never raises.

    `config` is the node's own: its `manifest`, and the folder of the `seed` unless that is on the hub.
    """
    try:
        with ExitStack() as stack, _blaming(Status.MODEL):
            return Status.READY, _work(recipe, config, order, weights, stack)
    except _FaultError as fault:
        return fault.status, b""


def _work(
    recipe: Recipe, config: Mapping[str, object], order: Order, weights: bytes | None, stack: ExitStack
) -> bytes:
    with _blaming(Status.VERSION):
        if order.version != VERSION:
            raise FedvoxError("The server runs another version of fedvox. Install the same one here.")
    with _blaming(Status.MANIFEST):
        manifest = _manifest(config)
    if "precision" not in recipe.model_fields_set:
        recipe = recipe.model_copy(update={"precision": precision_before_the_key(recipe)})
    with _blaming(Status.SEED):
        name = Path(str(config["seed"])) if "seed" in config else recipe.init
        model = first_model(recipe, find_model(name) if name and recipe.init else None)
        if fixed_digest(model) != order.fixed:
            raise FedvoxError("The seed here is not the server's. Copy it again, and name it as seed=...")
    model.to(choose_device(recipe.device))
    cache = stack.enter_context(closing(FeatureCache(recipe.cache.gigabytes, model.extractor)))
    task = speech_task(recipe, manifest, model, cache)
    client = Client(model, task, recipe.client, recipe.seed)
    if weights is None:
        rehearse(model, client, task)
        with _blaming(Status.MANIFEST):
            check_utterances(manifest, model.objective)
            _fill_cache(task)
        return b""
    sizes, flat = client.weights.sizes, client.weights.flat
    received = unpack(weights, by_name(sizes, client.weights.layers(flat)))
    speakers = _Speakers(client, torch.cat([each.flatten() for each in received.values()]), order.round)
    # A secret key here is this node's own, and serves one round.
    collector = Collector(recipe.privacy, uncalibrated(recipe), manifest.speakers, sizes, new_key(recipe))
    total, votes = collector.collect(speakers, order.round, order.clip or None)
    manifest.check_unedited()
    return pack(reply_tensors(by_name(sizes, client.weights.layers(total)), votes))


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
def _blaming(status: Status) -> Iterator[None]:
    """Keep an error's text on this machine. Flower would send that of an exception to the server."""
    try:
        yield
    except _FaultError:
        raise
    except Exception as error:
        log.error(f"This node cannot take part: {error}", exc_info=not isinstance(error, FedvoxError))
        raise _FaultError(status) from None


class _Speakers:
    """This node's `Contributions`. It keeps no diagnostics, so no loss or norm can leave."""

    def __init__(self, client: Client, server: Tensor, round_number: int) -> None:
        self._client, self._server, self._round = client, server, round_number
        self.total, self.votes = torch.empty_like(server), server.new_empty(1)

    def share(self, cohort: list[str]) -> list[str]:
        return cohort

    def delta(self, user: str) -> Tensor:
        try:
            return self._client.update(user, self._server, self._round).delta
        except Exception as error:
            log.warning(f"Speaker {user!r} counts as zero in this round: {error}")
            return torch.full_like(self._server, torch.nan)

    def observe(self, norms: np.ndarray, factors: np.ndarray) -> None:
        pass

    def reduce(self) -> None:
        pass
