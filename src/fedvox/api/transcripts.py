"""Transcribing recordings."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedvox.audio.reading import SAMPLE_RATE, stream_array, stream_file, video_delay
from fedvox.decoding.settings import Guidance
from fedvox.decoding.transcript import Transcript, check_format
from fedvox.errors import FedvoxError
from fedvox.files import make_folder
from fedvox.models.core.model import SpeechModel
from fedvox.models.folder import find_model
from fedvox.models.recognition import recognise_words
from fedvox.outputs import Output
from fedvox.progress import ProgressLines
from fedvox.runs.entries import note_runs

Samples = np.ndarray | torch.Tensor
Recording = str | Path | Samples | tuple[Samples, float]


@dataclass(frozen=True)
class Outcome:
    """What became of one recording."""

    name: str
    transcript: Transcript | None = None
    file: Path | None = None
    error: FedvoxError | None = None


def transcribe(
    model: str | Path,
    audio: Recording | Iterable[Recording],
    *,
    sample_rate: float | None = None,
    format: str = "txt",
    out: str | Path | None = None,
    language: str | None = None,
    precision: str = "float32",
    lm: str | Path | None = None,
    boost: str | Path | None = None,
    lm_weight: float | None = None,
    word_bonus: float | None = None,
    unknown_penalty: float | None = None,
    boost_weight: float | None = None,
    beam: int | None = None,
    overwrite: bool = False,
) -> list[Transcript]:
    """Each recording's transcript: a string in `format`, which also has `text`, `words` and `segments`.

    A recording is a file, an array of samples at `sample_rate`, or a pair of an array and its rate.
    `out` is a folder that gets a file for each, and `overwrite` replaces files there.
    `language` is for a multilingual model.
    `lm`, `boost` and the arguments after them guide the search, as docs/how-to/transcribe.md describes.
    If some recordings fail, the others are still written, and then one error names those that failed.
    """
    guidance = Guidance(lm, boost, lm_weight, word_bonus, unknown_penalty, boost_weight, beam)
    outcomes = list(
        transcribe_each(model, audio, sample_rate, format, out, language, precision, guidance, overwrite)
    )
    if errors := [each.error for each in outcomes if each.error]:
        raise errors[0] if len(errors) == 1 else FedvoxError("\n".join(map(str, errors)))
    return [each.transcript for each in outcomes if each.transcript is not None]


def transcribe_each(
    model: str | Path,
    audio: Recording | Iterable[Recording],
    sample_rate: float | None,
    format: str,
    out: str | Path | None,
    language: str | None,
    precision: str,
    guidance: Guidance,
    overwrite: bool,
) -> Iterator[Outcome]:
    """`transcribe`, a recording at a time."""
    check_format(format := format.lower())
    recordings = _listed(audio)
    paths = {at: Path(each) for at, each in enumerate(recordings) if isinstance(each, str | os.PathLike)}
    note_runs(model)
    folder = find_model(model)
    loaded = folder.recogniser(folder.language(language, ()), precision, guidance)
    if out is not None:
        make_folder(out := Path(out).expanduser())
    inputs = [model, guidance.lm, guidance.boost, *_named_like_transcripts(paths.values(), format)]
    stems, progress = _stems(paths, len(recordings)), ProgressLines()
    for at, recording in enumerate(recordings):
        name = str(recording) if at in paths else f"array {at + 1}"
        file = None if out is None else Path(out, f"{stems[at]}.{format}")
        try:
            # Only the transcript of this very recording is the same output.
            purpose = "transcribe", paths[at].resolve() if at in paths else name
            output = file and Output(file, purpose, inputs, overwrite).check()
            delay = video_delay(recording) if at in paths else 0
            blocks = stream_file(recording) if at in paths else _array_blocks(name, recording, sample_rate)
            label = f"Transcribing {name} ({at + 1:,} of {len(recordings):,})"
            transcript = _transcript(loaded, blocks, delay, format, progress, label)
            if output:
                output.write_text(transcript if transcript.endswith("\n") else transcript + "\n")
            yield Outcome(name, transcript, file)
        except FedvoxError as error:
            yield Outcome(name, error=error)


def _listed(audio: Any) -> list[Any]:
    is_one = isinstance(audio, str | os.PathLike) or _is_pair(audio) or _is_samples(audio)
    return [audio] if is_one else list(audio)


def _is_samples(audio: Any) -> bool:
    return isinstance(audio, torch.Tensor) or (isinstance(audio, np.ndarray) and audio.dtype.kind not in "OU")


def _is_pair(audio: Any) -> bool:
    return isinstance(audio, tuple) and len(audio) == 2 and isinstance(audio[1], Real)


def _array_blocks(name: str, recording: Any, sample_rate: float | None) -> Iterator[np.ndarray]:
    samples, rate = recording if _is_pair(recording) else (recording, sample_rate)
    if rate is None:
        raise FedvoxError(f"The sample rate of {name} is unknown. Give sample_rate, or a pair (array, rate).")
    if isinstance(samples, torch.Tensor):
        samples = (samples.float() if samples.is_floating_point() else samples).numpy(force=True)
    return stream_array(name, samples, rate)


def _transcript(
    model: SpeechModel,
    blocks: Iterator[np.ndarray],
    delay: float,
    format: str,
    progress: ProgressLines,
    label: str,
) -> Transcript:
    samples = 0

    def counted() -> Iterator[np.ndarray]:
        nonlocal samples
        for block in blocks:
            progress.update(f"{label}: {samples // SAMPLE_RATE // 60} min read")
            samples += len(block)
            yield block

    words = list(recognise_words(model, counted(), model.settings.language, delay))
    return Transcript.of(words, delay + samples / SAMPLE_RATE, format)


def _stems(paths: dict[int, Path], count: int) -> list[str]:
    """Each recording's name in the folder of transcripts. Two never share one, in any letter case."""
    full = {at: Path(os.path.abspath(path)) for at, path in paths.items()}  # noqa: PTH100 (keep links' names)
    stems = [full[at].stem if at in full else f"array-{at + 1}" for at in range(count)]
    root = os.path.commonpath([path.parent for path in full.values()] or [Path()])
    # Recordings of one name keep their folders, and then their extensions too.
    for spelling in (lambda path: path.parent / path.stem, lambda path: path):
        owners = Counter(stem for stem, _ in {(stems[at].casefold(), full.get(at)) for at in range(count)})
        for at, path in full.items():
            if owners[stems[at].casefold()] > 1:
                stems[at] = os.path.relpath(spelling(path), root)
    return stems


def _named_like_transcripts(recordings: Iterable[Path], format: str) -> list[Path]:
    """No other recording can be in a transcript's way, and checking each against all would be quadratic."""
    return [path for path in recordings if path.suffix.lower() == f".{format}"]
