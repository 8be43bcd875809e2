"""The check before the first round, which a run, a dry run and a node all make.

In a private round a user's error counts as a zero delta, so whatever stops every user from training would
otherwise spend the budget unnoticed.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice

import numpy as np
import torch

from fedvox.errors import FedvoxError, log, summarised
from fedvox.federated.failures import FEWEST_JUDGED, describe, evenly_spaced, most_fail
from fedvox.federated.weights import Buffers
from fedvox.models.core.hardware import device_of
from fedvox.models.core.model import SpeechModel
from fedvox.models.core.objective import Batch
from fedvox.models.task import SpeechTask
from fedvox.privacy.mechanism.clipped_sum import layer_norms
from fedvox.recipe.schema import Recipe
from fedvox.speech.augment import LONGEST_STRETCH
from fedvox.speech.cache import listed_samples
from fedvox.speech.packing import JoinedClips

_MOST_CLIPS = 20  # that are opened for one speaker
_WORDIEST = 100  # transcripts, by their bytes, among which the one with the most tokens is sought


class UnusableDataError(FedvoxError):
    """Most of the speakers that were tried cannot be trained."""


def check_training(model: SpeechModel, task: SpeechTask, recipe: Recipe) -> None:
    """Take gradients on the largest batch and on real clips. The model is left as it was."""
    buffers, settings, device = Buffers(model), model.settings, device_of(model)
    model.settings = settings.model_copy(update={"layer_drop": 0})  # Some step of the run will drop none.
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            with _frozen_parameters_kept(model, recipe.privacy.noisy):
                _try_largest_batch(model.train(), task, recipe)
            _try_speakers(model, task, recipe)
            try:
                task.check_labels()
            except FedvoxError as error:
                raise UnusableDataError(str(error)) from None
    finally:
        model.settings = settings
        buffers.restore()
        model.zero_grad()


def _try_largest_batch(model: SpeechModel, task: SpeechTask, recipe: Recipe) -> None:
    """As large as the recipe allows on this data: no batch is larger than all that its user has."""
    manifest, augment = task.manifest, recipe.augment
    stretch = LONGEST_STRETCH if augment.voice else 1
    if model.extractor.padded_seconds(np.array(0.0)) == 0:  # A clip that is padded anyway grows no longer.
        stretch /= 1 - augment.speed
    if not len(rows := task.trainable(np.arange(len(manifest)))):
        return
    seconds = task.batch_seconds
    if recipe.mode == "central":
        seconds = min(seconds, float(model.extractor.padded_seconds(manifest.durations[rows]).sum()))
    else:
        seconds *= min(1, _largest_user(task))
    if at_once := model.seconds_at_once():  # More audio takes more passes, and no more memory.
        seconds = min(seconds, at_once)
    longest = max(float(manifest.durations[rows].max()), 0.1)
    wordiest = [manifest[row] for row in rows[np.argsort(manifest.text_bytes[rows])[-_WORDIEST:]].tolist()]
    try:
        batch = model.objective.largest_batch(model.extractor, stretch * seconds, stretch * longest, wordiest)
        loss, norm = _loss_and_gradient_norm(model, task, batch)
    except (MemoryError, RuntimeError) as error:
        if not _is_out_of_memory(error):
            raise
        raise FedvoxError(
            f"Memory ran out on a batch of {max(seconds, longest):.3g} s with clips of up to {longest:.3g} "
            "s. Lower client.batch_seconds or workers, cut long clips, or train fewer layers."
        ) from None
    if not np.isfinite([loss, norm]).all():
        raise FedvoxError(
            "The model's loss or gradient is not finite, even on made-up speech. Choose another init, or set "
            "precision=float32."
        )


def _largest_user(task: SpeechTask) -> float:
    """In batches. It stops at the first user who fills one."""
    largest = 0.0
    for speaker in task.manifest.speakers:
        if (largest := max(largest, task.workload_in_batches(speaker))) >= 1:
            break
    return largest


def _try_speakers(model: SpeechModel, task: SpeechTask, recipe: Recipe) -> None:
    manifest = task.manifest
    if recipe.mode == "central":
        unit, groups = "rows", [np.array([row]) for row in evenly_spaced(range(len(manifest)), FEWEST_JUDGED)]
    else:
        unit, groups = "speakers", manifest.rows_of_evenly_spaced_speakers(FEWEST_JUDGED)
    causes: list[str] = []
    for tried, rows in enumerate(groups, 1):
        try:
            _try_rows(model, task, rows, recipe.client.steps or recipe.client.step_limit)
        except Exception as error:
            causes.append(describe(error))
        if most_fail(len(causes), len(groups)):
            raise UnusableDataError(
                f"{len(causes)} of the {tried} {unit} of {manifest.path} that were tried cannot be trained, "
                f"so no round was begun. For one of them: {causes[0]}"
            )
        if not most_fail(len(causes) + len(groups) - tried, len(groups)):
            break
    if causes:
        summary = f"Some {unit} of {manifest.path} cannot be trained."
        log.warning(f"{summary} For one of them: {causes[0]}", extra=summarised(summary))


def _try_rows(model: SpeechModel, task: SpeechTask, rows: np.ndarray, steps: int | None) -> None:
    """Open the clips that an update would use, and take a gradient on one. Raises what would go wrong."""
    manifest, objective, rng = task.manifest, model.objective, np.random.default_rng(0)
    usable = rng.permutation(task.trainable(rows))
    clips = task.with_text(usable)
    with_text = list(islice(clips, 1))
    if not with_text and (len(usable) or manifest.untranscribed[rows].all()):
        raise FedvoxError(
            f"no clip, such as {manifest.audio_path(int(rows[0]))}, has text or a label that was kept. "
            "Name a stronger data.teacher, or lower data.min_confidence."
        )
    if not with_text:
        first = manifest[int(rows[0])]
        raise FedvoxError(
            f"each clip either lasts over {objective.training_seconds:g} s, or has more text than the model "
            f"can write in its duration. {first.audio} is listed with {first.duration:g} s. If that is "
            "wrong, let `fedvox prepare` measure the clips."
        )
    first_clips = [manifest[row] for row in usable[:_MOST_CLIPS].tolist()]
    for example in chain.from_iterable(islice(task.batched(task.examples(first_clips)), steps)):
        for clip in example.clips if isinstance(example, JoinedClips) else [example]:
            listed_samples(clip)
    if not (candidates := list(islice(filter(objective.has_words, chain(with_text, clips)), 3))):
        raise FedvoxError(
            f"every transcript, such as that of {manifest[int(usable[0])].audio}, is blank or holds nothing "
            "that the model can write. Add the transcripts, or state a model.alphabet that fits."
        )
    for clip in candidates:
        loss, norm = _loss_and_gradient_norm(model, task, task.batch_of([clip], 0, rng))
        if not np.isfinite([loss, norm]).all():
            raise FedvoxError(f"the loss on {clip.audio} is not finite. Check its samples.")
        if loss or norm:
            return
    raise FedvoxError(
        f"{clip.audio} gives no loss, because its {clip.duration:g} s are too short for its transcript. "
        "Check the durations."
    )


def _loss_and_gradient_norm(model: SpeechModel, task: SpeechTask, batch: Batch) -> tuple[float, float]:
    model.zero_grad()
    loss = task.backward(model, batch, np.random.default_rng(0))
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    return loss.item(), float(np.linalg.norm(layer_norms(gradients)))


@contextmanager
def _frozen_parameters_kept(model: SpeechModel, private: bool) -> Iterator[None]:
    named = model.named_parameters() if private else ()
    frozen = {name: _checksum(each) for name, each in named if not each.requires_grad}
    yield
    for name, before in frozen.items():
        if before != _checksum(model.get_parameter(name)):
            raise FedvoxError(
                f"The model changes its frozen parameter {name} as it runs, which no noise would hide. "
                "Make it a buffer."
            )


def _checksum(tensor: torch.Tensor) -> int:
    """Copies would add the model's size to the run's peak memory."""
    return zlib.crc32(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)


def _is_out_of_memory(error: Exception) -> bool:
    """On a CPU, PyTorch raises a plain RuntimeError."""
    words = ("allocate memory", "out of memory", "not enough memory", "bad_alloc")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        each in str(error) for each in words
    )
