"""Transcribing a long recording: its WER against that of its clips one by one, and the peak memory.

    python benchmarks/long_audio.py MODEL MANIFEST [--minutes 60]

The manifest's clips are joined into one file, with nothing between them. With `--minutes` they repeat until
it is that long. The file is transcribed by the command, in a process of its own.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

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


def main() -> None:
    parser = output.parser(__doc__)
    parser.add_argument("model")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--minutes", type=float, default=0, help="the least length of the file")
    arguments = parser.parse_args()
    manifest, folder = Manifest(arguments.manifest), find_model(arguments.model)
    language = manifest.language or "en"
    with tempfile.TemporaryDirectory() as scratch:
        repeats = join(manifest, arguments.minutes, Path(scratch, "joined.wav"))
        transcript, peak = transcribe_with_peak_memory(arguments.model, Path(scratch, "joined.wav"), language)
    orthography = folder.recogniser(folder.language(language, ()), "float32").orthography
    normaliser = choose_normaliser(None, orthography, manifest)
    reference = " ".join([*map(normaliser.reference, manifest)] * repeats)
    counts = count_errors(reference, normaliser.transcript(transcript["text"]))
    results = {
        "minutes": transcript["seconds"] / 60,
        "peak_mib": peak,
        "wer_joined": Score.of(np.array([counts])).wer,
        "wer_one_by_one": fedvox.evaluate(arguments.model, arguments.manifest, language=language).wer,
    }
    output.show(results, arguments.json)


if __name__ == "__main__":
    main()
