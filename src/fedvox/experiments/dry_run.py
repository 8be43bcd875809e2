"""A dry run: every check that training makes, and a few timed steps, without a run folder."""

import math
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fedvox.errors import FedvoxError
from fedvox.federated.client import Client
from fedvox.federated.failures import evenly_spaced
from fedvox.federated.settings import ClientSettings
from fedvox.manifest.index import Manifest
from fedvox.models.core.hardware import choose_device
from fedvox.models.core.model import SpeechModel
from fedvox.models.core.objective import Batch
from fedvox.models.probe import Probe
from fedvox.models.recognition import in_one_piece, recognise_rows
from fedvox.models.task import SpeechTask, batch_by_duration, example_durations
from fedvox.optim.calibrated import CALIBRATION_GRADIENTS
from fedvox.optim.optimizers import Optimizer
from fedvox.privacy.gaussian import add_noise
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Ledger
from fedvox.recipe.schema import Recipe
from fedvox.reports.tensorboard import require_tensorboard
from fedvox.runs.checkpoint import Spending
from fedvox.runs.specification import Purpose
from fedvox.runs.statement import epsilon_spent
from fedvox.speech.cache import FeatureCache, listed_samples
from fedvox.training.setup.check import check_training
from fedvox.training.setup.inputs import Inputs, open_inputs
from fedvox.training.setup.machine import precision_of, using_device, worker_count
from fedvox.training.setup.specification import new_run
from fedvox.training.setup.task import cached_durations, open_task

SAMPLES = 40  # batches to time,
SAMPLE_SECONDS = 5  # or fewer if they take this long
_MOST_ROWS = 2000  # that a timed batch is drawn from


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
    labelling_seconds: float = 0  # more, if data.teacher has yet to label the clips


def estimate(recipe: Recipe) -> Estimate:
    inputs = open_inputs(recipe)
    train, dev = inputs.train, inputs.dev
    if train is None:
        raise FedvoxError("A dry run times a simulation. Name a manifest as data.train.")
    if recipe.tensorboard:
        require_tensorboard()
    spec, teacher = new_run(inputs, Purpose()).spec, inputs.teacher
    recipe, planned = spec.recipe, spec.plan
    epsilon = epsilon_spent(
        spec,
        Spending(ledger=Ledger(spec.lineage.inherited, (planned,) if planned else (), recipe.privacy.counts)),
    )
    workers, device = worker_count(recipe, spec.parameters, inputs.frozen), choose_device(recipe.device)
    threads = torch.get_num_threads()
    train, labelling_seconds = teacher.with_trial_labels(inputs.users(spec.left_out))
    with using_device(device, max(1, threads // workers)), ExitStack() as stack:
        model = inputs.round_zero_model.to(device)
        model.prepare_to_run(recipe.precision)
        task = open_task(recipe, teacher, model, train, dev)
        cache = stack.enter_context(closing(task.cache))
        uncached = _uncached_share(task)
        check_training(model, task, recipe)
        for utterance in dev or ():  # Training scores them all before its first round.
            listed_samples(utterance)
        extraction = _extraction_seconds(task)
        server_seconds, held = _server_step(model, recipe)
        member_seconds = _member_seconds(model, task, recipe, uncached * extraction)
        dev_seconds = _dev_seconds(model, dev, cache, uncached * extraction) if dev else 0.0
        public_seconds = _public_seconds(model, inputs, cache) + dev_seconds * bool(inputs.public)
        del held
    evaluations = 1 + math.ceil(recipe.rounds / recipe.evaluate_every)
    cohort = recipe.cohort_size
    members = cohort * len(train.speakers) / planned.population if planned else cohort
    shared_seconds = recipe.rounds * members * member_seconds + evaluations * dev_seconds
    cached = cached_durations(recipe, teacher, model, train, dev)
    audio = _padded_seconds(model, cached)
    at_once = workers if device.type == "cuda" else min(workers, threads)
    return Estimate(
        seconds=shared_seconds / min(at_once, cohort) + recipe.rounds * server_seconds + public_seconds,
        caching_seconds=(1 - uncached) * extraction * audio / at_once,
        memory_bytes=_peak_bytes(device),
        workers=workers,
        epsilon=epsilon,
        delta=None if epsilon is None else recipe.privacy.delta,
        noise_multiplier=planned.noise_multiplier if planned else 0.0,
        parameters=spec.parameters,
        utterances=len(train),
        speakers=len(train.speakers),
        precision=model.compute_precision,
        cache_bytes=model.extractor.cache_bytes(cached),
        labelling_seconds=labelling_seconds,
    )


def seconds_of_all_speakers(inputs: Inputs) -> float:
    """The time that one core takes to train each speaker once, with their features cached."""
    assert inputs.train  # Only a deployed run has none.
    recipe, (train, _) = inputs.recipe, inputs.teacher.with_trial_labels(inputs.train)
    device = choose_device(recipe.device)
    with using_device(device, 1):
        model = inputs.round_zero_model.to(device)
        model.prepare_to_run(precision_of(recipe, inputs.family))
        task = open_task(recipe, inputs.teacher, model, train)
        with closing(task.cache):
            uncached = _uncached_share(task)
            check_training(model, task, recipe)
            return len(train.speakers) * _member_seconds(
                model, task, recipe, uncached * _extraction_seconds(task)
            )


def _uncached_share(task: SpeechTask) -> float:
    manifest = task.manifest
    speakers = manifest.rows_of_evenly_spaced_speakers(50) or [
        np.array(evenly_spaced(range(len(manifest)), 200))
    ]
    sample = [clip for rows in speakers for clip in task.cached_clips(task.trainable(rows)[:200])[:10]]
    return task.cache.uncached_share(sample) if sample else 0.0


def _public_seconds(model: SpeechModel, inputs: Inputs, cache: FeatureCache) -> float:
    """The time of the calibration, of the baseline and of measuring each round's step."""
    if inputs.probe is None:
        return 0.0
    recipe, probe = inputs.recipe, Probe(model, inputs.probe, cache)
    gradient, outputs = _timed(lambda: list(probe.sampled_gradients(1, 0))), _timed(probe.outputs)
    gradients = float(CALIBRATION_GRADIENTS)
    if inputs.public:
        audio = _padded_seconds(model, example_durations(inputs.public, model.objective, recipe.augment))
        gradients += recipe.baseline.epochs * audio / model.objective.training_seconds
    return gradients * gradient + 2 * recipe.rounds * recipe.server.calibrated * outputs


class _OneBatch:
    """A task in which every user has the same batch."""

    def __init__(self, task: SpeechTask, batch: Batch) -> None:
        self._batch, self.backward = batch, task.backward
        self.workload_in_batches = task.workload_in_batches

    def passes(
        self, user: str, round_number: int, steps: int | None, rng: np.random.Generator
    ) -> Iterator[list[Batch]]:
        return repeat([self._batch])


def _member_seconds(model: SpeechModel, task: SpeechTask, recipe: Recipe, extraction: float) -> float:
    """The mean time of one member of a cohort: a user's update, or a central batch.

    `extraction` is the time that the clips outside the cache add to each second of audio.
    """
    manifest, client, rng = task.manifest, recipe.client, np.random.default_rng(0)
    times: list[float] = []
    deadline = time.monotonic() + SAMPLE_SECONDS
    while len(times) < SAMPLES and (not any(times) or time.monotonic() < deadline):
        if recipe.mode == "central":
            rows, steps = np.arange(len(manifest)), 1.0
        else:
            user = manifest.speakers[rng.integers(len(manifest.speakers))]
            rows = manifest.rows(user)
            epochs = (client.epochs or 1) * max(1, task.workload_in_batches(user))
            steps = client.steps or min(epochs, client.step_limit or math.inf)
        rows = rng.permutation(task.trainable(rows))[:_MOST_ROWS]
        try:
            seconds = _step_seconds(model, task, rows, len(times))
        except FedvoxError:
            if not recipe.privacy.noisy:
                raise
            seconds = 0  # In a private run this user counts as zero.
        batch = next(task.batched(task.examples(manifest[row] for row in rows.tolist())), [])
        audio = _padded_seconds(model, np.array([example.duration for example in batch]))
        times.append(steps * (seconds + extraction * audio))
    return float(np.mean(times))


def _step_seconds(model: SpeechModel, task: SpeechTask, rows: np.ndarray, seed: int) -> float:
    def draw_batch() -> Batch | None:
        """It reads the features and augments them. A student that is its own teacher labels them first."""
        rng = np.random.default_rng(0)
        examples = next(task.batched(task.shuffled(np.sort(rows), rng)), [])
        return task.batch_of(examples, 0, rng) if examples else None

    if (batch := draw_batch()) is None:
        return 0
    client = Client(model, _OneBatch(task, batch), ClientSettings(steps=1), seed)
    server = client.weights.flat.clone()
    seconds = _timed(lambda: client.update("", server, 0))
    client.load(server)
    # Without a cache, the caller adds the time of the extraction.
    return seconds + (_timed(draw_batch) if task.cache.stores else 0)


def _server_step(model: nn.Module, recipe: Recipe) -> tuple[float, object]:
    """The time of noise and optimizer, and the tensors that a real run would keep in memory."""
    weights = [each.detach().clone() for each in model.parameters() if each.requires_grad]
    sums, optimizer = [torch.ones_like(each) for each in weights], Optimizer(recipe.server)

    def step() -> None:
        for number, layer in enumerate(sums if recipe.privacy.noisy else []):
            add_noise(layer.view(-1), 1, Key.from_seed(0), 0, number)
        if not recipe.server.calibrated:
            optimizer.step(weights, sums, 0)

    step()
    return _timed(step), (sums, optimizer)


def _extraction_seconds(task: SpeechTask) -> float:
    """The time that the features of a second of audio take."""
    train, extractor = task.manifest, task.cache.extractor
    assert extractor.key and extractor.shape  # These are worked out once, so they are not timed.
    rows = np.random.default_rng(0).permutation(task.trainable(np.arange(len(train))))
    no_cache, seconds, audio = FeatureCache(0, extractor), 0.0, 0.0
    for part in islice(batch_by_duration(train.durations[rows], SAMPLE_SECONDS), SAMPLES):
        with suppress(FedvoxError):  # The check has judged whether too many clips are unreadable.
            seconds += _timed(partial(no_cache.features, [train[row] for row in rows[part].tolist()]))
            audio += float(extractor.padded_seconds(train.durations[rows[part]]).sum())
        if seconds > SAMPLE_SECONDS / 10:
            break
    return seconds / audio if audio else 0.0


def _dev_seconds(model: SpeechModel, dev: Manifest, cache: FeatureCache, extraction: float) -> float:
    rows = np.arange(len(dev))[:: max(1, len(dev) // 16)]
    clips = [dev[row] for row in rows[in_one_piece(model, dev.durations[rows])].tolist()]
    cache.features(clips)
    seconds = _timed(lambda: list(recognise_rows(model, dev, rows, cache))) * len(dev) / len(rows)
    # The time includes the extraction of clips that the cache did not take.
    return seconds + extraction * _padded_seconds(model, dev.durations) * all(map(cache.holds, clips))


def _padded_seconds(model: SpeechModel, durations: np.ndarray) -> float:
    return float(
        model.extractor.padded_seconds(durations[durations <= model.transcriber.whole_seconds]).sum()
    )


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
