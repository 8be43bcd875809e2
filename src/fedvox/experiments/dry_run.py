"""A dry run: every check that training makes, and a few timed steps, without a run folder."""

import math
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fedvox.data.manifest import Manifest
from fedvox.errors import FedvoxError, log
from fedvox.federated.client import Client
from fedvox.federated.settings import ClientSettings
from fedvox.optim.optimizers import Optimizer
from fedvox.privacy.accounting import epsilon_of
from fedvox.privacy.gaussian import add_noise
from fedvox.privacy.key import Key
from fedvox.recipe.schema import Recipe
from fedvox.speech.features.cache import FeatureCache
from fedvox.speech.hardware import choose_device
from fedvox.speech.model import SpeechModel
from fedvox.speech.objectives.objective import Batch
from fedvox.speech.recognition import in_one_piece, recognise_rows
from fedvox.speech.task import SpeechTask, batch_by_duration
from fedvox.training.budget import no_guarantee_reason, planned_spend
from fedvox.training.inputs import Inputs, open_inputs
from fedvox.training.machine import precision_of, using_device, worker_count
from fedvox.training.overlap import trace_lineage
from fedvox.training.trainer import speech_task

SAMPLES = 40  # batches to time,
SAMPLE_SECONDS = 5  # or fewer if they take this long


@dataclass(frozen=True)
class Estimate:
    """Time and memory are rough, and for this machine. Epsilon is that of the finished run."""

    seconds: float
    caching_seconds: float  # more, if no clip's features are cached yet
    memory_bytes: int  # for each worker
    workers: int
    epsilon: float | None  # None without a guarantee
    delta: float | None
    noise_multiplier: float
    parameters: int
    utterances: int
    speakers: int
    precision: str
    cache_bytes: int  # the disk that the features of train and dev take


def estimate(recipe: Recipe) -> Estimate:
    inputs = open_inputs(recipe)
    recipe, privacy, train = inputs.recipe, inputs.recipe.privacy, inputs.train
    if train is None:
        raise FedvoxError("A dry run times a simulation. Name a manifest as data.train.")
    lineage, _ = trace_lineage(inputs)
    for manifest in filter(None, (train, inputs.dev)):
        manifest.fingerprint()  # finds missing audio
    planned, epsilon = planned_spend(recipe, lineage.inherited), math.inf
    if planned and privacy.delta and not no_guarantee_reason(inputs):
        epsilon = epsilon_of([*lineage.inherited, planned], privacy.delta, privacy.accountant)
    parameters = sum(inputs.layers.values())
    workers, device = worker_count(recipe, parameters, inputs.frozen), choose_device(recipe.device)
    threads = torch.get_num_threads()
    with using_device(device, max(1, threads // workers)), ExitStack() as stack:
        model = inputs.round_zero_model().to(device)
        model.prepare_to_run(precision_of(recipe))
        cache = stack.enter_context(closing(FeatureCache(recipe.cache.gigabytes, model.extractor)))
        task = speech_task(recipe, train, model, cache)
        caching_seconds = _caching_seconds(task, inputs.dev)
        cache_bytes = sum(model.extractor.cache_bytes(each.durations) for each in (train, inputs.dev) if each)
        if cache_bytes > recipe.cache.gigabytes * 1e9 > 0:
            log.warning(
                f"The features take {cache_bytes / 1e9:.1f} GB and cache.gigabytes is "
                f"{recipe.cache.gigabytes:g}, so clips will be computed again and again. Raise it."
            )
        server_seconds, held = _server_step(model, recipe)
        shared_seconds = recipe.rounds * recipe.cohort * _member_seconds(model, task, recipe)
        shared_seconds += (1 + math.ceil(recipe.rounds / recipe.evaluate_every)) * _dev_seconds(
            model, inputs, cache
        )
        del held
    at_once = workers if device.type == "cuda" else min(workers, threads)
    return Estimate(
        seconds=shared_seconds / min(at_once, recipe.cohort) + recipe.rounds * server_seconds,
        caching_seconds=caching_seconds / at_once,
        memory_bytes=_peak_bytes(device),
        workers=workers,
        epsilon=epsilon if math.isfinite(epsilon) else None,
        delta=privacy.delta if math.isfinite(epsilon) else None,
        noise_multiplier=planned.noise_multiplier if planned else 0.0,
        parameters=parameters,
        utterances=len(train),
        speakers=len(train.speakers),
        precision=model.compute_precision,
        cache_bytes=cache_bytes,
    )


class _OneBatch:
    """A task in which every user has the same batch."""

    def __init__(self, task: SpeechTask, rows: np.ndarray) -> None:
        self._task, self._rows, self.size, self.loss = task, rows, task.size, task.loss

    def batches(self, user: str, round_number: int, rng: np.random.Generator) -> Iterator[Batch]:
        yield self._task.batch(self._rows, round_number, rng)


def _member_seconds(model: SpeechModel, task: SpeechTask, recipe: Recipe) -> float:
    """The mean time of one member of a cohort: a user's update, or a central batch."""
    manifest, rng = task.manifest, np.random.default_rng(0)
    times: list[float] = []
    deadline = time.monotonic() + SAMPLE_SECONDS
    while len(times) < SAMPLES and (not times or time.monotonic() < deadline):
        if recipe.mode == "central":
            rows, steps = np.arange(len(manifest)), 1.0
        else:
            user = manifest.speakers[rng.integers(len(manifest.speakers))]
            rows = manifest.rows(user)
            steps = recipe.client.steps or (recipe.client.epochs or 1) * max(1, task.size(user))
        rows = rng.permutation(task.trainable(rows))
        rows = next(task.split(rows), rows)
        times.append(steps * _step_seconds(model, _OneBatch(task, rows), len(times)) if len(rows) else 0)
    return float(np.mean(times))


def _step_seconds(model: SpeechModel, task: _OneBatch, seed: int) -> float:
    client = Client(model, task, ClientSettings(steps=1), seed)
    server = client.weights.flat.clone()
    next(task.batches("", 0, np.random.default_rng(0)))  # Decoding happens once a run, so it is not timed.
    seconds = _timed(lambda: client.update("", server, 0))
    client.load(server)
    return seconds


def _server_step(model: nn.Module, recipe: Recipe) -> tuple[float, object]:
    """The time of noise and optimizer, and the tensors that a real run would keep in memory."""
    weights = [each.detach().clone() for each in model.parameters() if each.requires_grad]
    sums, optimizer = [torch.ones_like(each) for each in weights], Optimizer(recipe.server)

    def step() -> None:
        for number, layer in enumerate(sums if recipe.privacy.noisy else []):
            add_noise(layer.view(-1), 1, Key.from_seed(0), 0, number)
        optimizer.step(weights, sums, 0)

    step()
    return _timed(step), (sums, optimizer)


def _caching_seconds(task: SpeechTask, dev: Manifest | None) -> float:
    """Extracting every clip once, as a run with an empty cache does."""
    train, extractor = task.manifest, task.cache.extractor
    rows = task.trainable(np.arange(len(train)))
    rows = rows[next(batch_by_duration(train.durations[rows], SAMPLE_SECONDS))]
    assert extractor.key and extractor.shape  # These are worked out once, so they are not timed.
    seconds = _timed(lambda: FeatureCache(0, extractor).features([train[row] for row in rows.tolist()]))
    audio = sum(float(extractor.padded_seconds(each.durations).sum()) for each in (train, dev) if each)
    return seconds * audio / float(extractor.padded_seconds(train.durations[rows]).sum())


def _dev_seconds(model: SpeechModel, inputs: Inputs, cache: FeatureCache) -> float:
    dev = inputs.dev
    if not dev:
        return 0.0
    rows = np.arange(len(dev))[:: max(1, len(dev) // 16)]
    cache.features([dev[row] for row in rows[in_one_piece(model, dev.durations[rows])].tolist()])
    return _timed(lambda: list(recognise_rows(model, dev, rows, cache))) * len(dev) / len(rows)


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "linux":  # There getrusage would also count the process that started this one.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # in bytes on macOS
