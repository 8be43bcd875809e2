"""The time and the peak memory of `prepare --align`, for a recording and for one ten times as long.

    python benchmarks/align_scale.py MODEL MANIFEST [--minutes 18]

The short recording is the manifest's first clips, end to end, with their text as one paragraph. The long one
repeats them, so that both hold the same kind of speech. Each is aligned by the command, in its own process.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import accumulate, cycle, takewhile
from pathlib import Path

import output
import soundfile
from peaks import peak_mib

from fedvox.audio.reading import SAMPLE_RATE
from fedvox.manifest.index import Manifest, Utterance


def align(model: str, clips: list[Utterance], folder: Path, language: str) -> dict[str, float]:
    (speaker := folder / "corpus" / "speaker").mkdir(parents=True)
    with soundfile.SoundFile(speaker / "all.flac", "w", SAMPLE_RATE, 1) as file:
        for clip in clips:
            file.write(clip.samples())
    (speaker / "all.txt").write_text(" ".join(clip.written or clip.text for clip in clips), encoding="utf-8")
    command = [sys.executable, "-m", "fedvox", "prepare", speaker.parent, "--out", folder / "out", "--json"]
    started, cpu_before, peak = time.perf_counter(), _children_cpu(), 0.0
    with subprocess.Popen(
        [*command, "--align", model, "--language", language], stdout=subprocess.PIPE
    ) as process:
        while process.poll() is None:
            with suppress(OSError):  # It has just ended.
                peak = max(peak, peak_mib(process.pid))
            time.sleep(0.1)
        seconds = time.perf_counter() - started
        aligned = json.loads(process.communicate()[0])["aligned"]
    costs = {"seconds": seconds, "cpu_seconds": _children_cpu() - cpu_before, "peak_mib": peak}
    return {"minutes": 60 * aligned["hours"], "words_kept": aligned["words_kept"], **costs}


def _children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    parser = output.parser(__doc__)
    parser.add_argument("model")
    parser.add_argument("manifest")
    parser.add_argument("--minutes", type=float, default=18, help="of the short recording")
    arguments = parser.parse_args()
    manifest = Manifest(arguments.manifest)
    ends = takewhile(lambda end: end <= 60 * arguments.minutes, accumulate(cycle(manifest.durations)))
    clips = [clip for _, clip in zip(ends, cycle(manifest))]
    with tempfile.TemporaryDirectory() as scratch:
        short, long = (
            align(arguments.model, clips * repeats, Path(scratch, str(repeats)), manifest.language or "en")
            for repeats in (1, 10)
        )
    ratios = {key: long[key] / short[key] for key in ("seconds", "cpu_seconds", "peak_mib")}
    output.show({"short": short, "long": long, "long_over_short": ratios}, arguments.json)


if __name__ == "__main__":
    main()
