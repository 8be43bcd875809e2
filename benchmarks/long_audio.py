"""Transcribing a long recording: its WER against that of its clips one by one, and the peak memory.

    python benchmarks/long_audio.py MODEL MANIFEST [--minutes 60] [--peer]

The manifest's clips are joined into one file, with nothing between them. With `--minutes` they repeat until
it is that long. The file is transcribed by the command, in a process of its own. With `--peer`, faster-
whisper transcribes it too: the same Whisper in float32, with greedy search, its voice detector and no
prompt.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import output
import soundfile
from peaks import peak_mib

import fedvox
from fedvox.audio.reading import SAMPLE_RATE
from fedvox.evaluation.normalisers import choose_normaliser
from fedvox.evaluation.scoring import Score, count_errors
from fedvox.manifest.index import Manifest
from fedvox.models.folder import find_model

T = TypeVar("T")
PEER = """
import sys
from faster_whisper import WhisperModel
folder, path, language = sys.argv[1:]
segments, _ = WhisperModel(folder, device="cpu", compute_type="float32").transcribe(
    path, language, beam_size=1, temperature=0, vad_filter=True, condition_on_previous_text=False
)
print("".join(segment.text for segment in segments))
"""


def join(manifest: Manifest, minutes: float, path: Path) -> int:
    """Write the clips end to end, and return how many times they are repeated."""
    repeats = max(1, int(np.ceil(minutes * 60 / manifest.durations.sum())))
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
        for clip in [*manifest] * repeats:
            file.write(clip.samples())
    return repeats


def transcribe_with_peak_memory(model: str, path: Path, language: str) -> tuple[dict[str, Any], float]:
    command = [sys.executable, "-m", "fedvox", "transcribe", model, str(path), "--language", language]
    process, peak = subprocess.Popen([*command, "--format", "json", "--out", str(path.parent)], stdout=2), 0.0
    while process.poll() is None:
        with suppress(OSError):  # It has just ended.
            peak = max(peak, peak_mib(process.pid))
        time.sleep(0.1)
    return json.loads(path.with_suffix(".json").read_bytes()), peak


def transcribe_with_peer(export: Path, path: Path, language: str) -> str:
    return subprocess.check_output([sys.executable, "-c", PEER, export, path, language], text=True)


def timed(work: Callable[[], T]) -> tuple[T, dict[str, float]]:
    """The result of work that a child process does, and that process's times."""

    def clocks() -> np.ndarray:
        return np.array([time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])])

    before, result = clocks(), work()
    return result, dict(zip(("seconds", "cpu_seconds"), (clocks() - before).tolist(), strict=True))


def main() -> None:
    parser = output.parser(__doc__)
    parser.add_argument("model")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--minutes", type=float, default=0, help="the least length of the file")
    parser.add_argument("--peer", action="store_true", help="compare a Whisper with faster-whisper")
    arguments = parser.parse_args()
    manifest, folder = Manifest(arguments.manifest), find_model(arguments.model)
    language = manifest.language or "en"
    orthography = folder.recogniser(folder.language(language, ()), "float32").orthography
    normaliser = choose_normaliser(None, orthography, manifest)

    def wer(text: str) -> float:
        reference = " ".join([*map(normaliser.reference, manifest)] * repeats)
        return Score.of(np.array([count_errors(reference, normaliser.transcript(text))])).wer

    with tempfile.TemporaryDirectory() as scratch:
        repeats = join(manifest, arguments.minutes, path := Path(scratch, "joined.wav"))
        (transcript, peak), times = timed(
            lambda: transcribe_with_peak_memory(arguments.model, path, language)
        )
        results = {"minutes": transcript["seconds"] / 60, "peak_mib": peak, **times}
        results["wer_joined"] = wer(transcript["text"])
        if arguments.peer:
            export = fedvox.export(
                arguments.model, out=Path(scratch, "peer"), format="ctranslate2", language=language
            )
            text, times = timed(lambda: transcribe_with_peer(export, path, language))
            results |= {f"peer_{key}": value for key, value in (times | {"wer_joined": wer(text)}).items()}
    results["wer_one_by_one"] = fedvox.evaluate(arguments.model, arguments.manifest, language=language).wer
    output.show(results, arguments.json)


if __name__ == "__main__":
    main()
