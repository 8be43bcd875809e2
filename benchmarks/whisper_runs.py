"""Cold runs of whisper-private on real clips, timed from the start of the process to its end."""

import argparse
import json
import os
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import output
from launch import CORES, Launched
from peaks import family_peaks_mib

import fedvox
from fedvox.manifest.index import Manifest

_QUIET_CPU = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
SPEECH = Path(os.environ.get("FEDVOX_TEST_SPEECH") or Path(__file__).absolute().parents[2] / "shared/speech")


def add_corpus_options(parser: argparse.ArgumentParser, speakers: int) -> None:
    parser.add_argument(
        "--corpus", type=Path, default=SPEECH / "speechocean762", help="a corpus with a train part"
    )
    parser.add_argument("--speakers", type=output.positive, default=speakers, help="how many of it to train")
    parser.add_argument("--init", default="openai/whisper-tiny", help="the Whisper model to start from")
    parser.add_argument("--rounds", type=output.positive, help="instead of the recipe's, to try")


def manifest_of(corpus: Path, speakers: int, folder: Path) -> Manifest:
    """The corpus's first speakers. If it has too few they come again, under new names and in new files."""
    fedvox.prepare(corpus, out=folder / "prepared", language="en")
    whole, lines = Manifest(folder / "prepared/train.jsonl"), []
    for number, speaker in enumerate(islice(cycle(whole.speakers), speakers)):
        for row in whole.rows(speaker).tolist():
            clip = whole[row]
            link = folder / f"{number}-{row}{Path(clip.audio).suffix}"  # The cache goes by a clip's path.
            link.symlink_to(clip.audio)
            listed = {
                "audio_filepath": str(link),
                "offset": clip.offset,
                "duration": clip.duration,
                "text": clip.text,
            }
            lines.append(json.dumps(listed | {"speaker": str(number), "lang": "en"}) + "\n")
    (folder / "train.jsonl").write_text("".join(lines))
    return Manifest(folder / "train.jsonl")


def overrides_for(manifest: Manifest, arguments: argparse.Namespace, precision: str) -> dict[str, Any]:
    data = {"data.train": str(manifest.path), "privacy.population": len(manifest.speakers)}
    rounds = {"rounds": arguments.rounds} if arguments.rounds else {}
    return data | rounds | {"init": arguments.init, "precision": precision, "device": "cpu"}


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_memory_mib: float
    printed: str  # by the first process


def train_cold(overrides: dict[str, Any], folder: Path) -> Timed:
    """`fedvox train` as a user runs it, with an empty cache, up to the saved model and the report."""
    settings = [f"{key}={value}" for key, value in overrides.items()]
    command = [sys.executable, "-m", "fedvox", "train", "whisper-private", *settings, "--out", folder / "run"]
    return timed(
        command, 1, CORES, {"FEDVOX_CACHE": str(folder / "cache"), "FEDVOX_HOME": str(folder / "home")}
    )


def timed(command: list[Any], processes: int, threads: int, environment: dict[str, str]) -> Timed:
    """Run the processes to their end. They must print less than a pipe holds."""
    peaks: Counter[int] = Counter()
    started = time.perf_counter()
    with Launched(command, processes, threads, environment | _QUIET_CPU) as launched:
        while True:
            statuses = [process.poll() for process in launched.processes]
            if any(statuses):
                sys.exit(f"{' '.join(map(str, command[:4]))} failed; see above.")
            if None not in statuses:
                break
            for process in launched.processes:
                with suppress(OSError):  # It has just ended.
                    peaks |= Counter(family_peaks_mib(process.pid))
            time.sleep(0.2)
        assert launched.processes[0].stdout
        return Timed(time.perf_counter() - started, peaks.total(), launched.processes[0].stdout.read())
