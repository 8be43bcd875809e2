"""Time and memory for a listing the size of Common Voice, from preparing it to training on it.

The step `train` lasts from launching a private `fedvox train` on two workers until its first round is
checkpointed, with an empty feature cache. Its peak memory is given for each worker.

python benchmarks/prepare_scale.py --rows 100000 --speakers 3500
python benchmarks/prepare_scale.py --rows 1000000 --speakers 35000
python benchmarks/prepare_scale.py --keep FOLDER --step train
"""

import argparse
import hashlib
import json
import os
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import soundfile
from peaks import family_peaks_mib, peak_mib

from fedvox.corpora.prepare import prepare
from fedvox.manifest.index import Manifest
from fedvox.manifest.split import split

HEADER = "client_id path sentence_id sentence sentence_domain up_votes down_votes age gender accents variant"
HEADER += " locale segment"
ORIGINALS = 64  # ext4 allows 65,000 links to one file.
RATE = 32000
STEPS = ("prepare", "open", "fingerprint", "split", "train")
RECIPE = {
    "rounds": 100,
    "cohort": 8,
    "workers": 2,
    "device": "cpu",
    "evaluate_every": 1,  # so that the first round is checkpointed and announced
    "model": {"width": 64, "blocks": 3, "mlp": 256},
    "client": {"steps": 1, "batch_seconds": 20},
    "privacy": {"epsilon": 8, "delta": 1e-6, "clip": 0.01},
}


def write_corpus(folder: Path, rows: int, speakers: int) -> None:
    """A Common Voice folder whose clips are hard links to a few MP3 files of noise, 2 to 8 s long."""
    random = np.random.default_rng(0)
    (folder / "clips").mkdir(parents=True)
    milliseconds = random.integers(2000, 8000, min(rows, ORIGINALS)).tolist()
    for number, length in enumerate(milliseconds):
        noise = random.uniform(-0.1, 0.1, length * RATE // 1000)
        soundfile.write(folder / f"{number}.mp3", noise, RATE, bitrate_mode="CONSTANT", compression_level=0.9)
    words = ["".join(random.choice(list(string.ascii_lowercase), random.integers(2, 9))) for _ in range(5000)]
    ids = [hashlib.sha512(str(number).encode()).hexdigest() for number in range(speakers)]
    # Everyone speaks once, and a few speak most of the rest, as in the real corpus.
    weights = random.lognormal(sigma=1.5, size=speakers)
    owners = np.sort(np.r_[:speakers, random.choice(speakers, rows - speakers, p=weights / weights.sum())])
    sentences = random.integers(len(words), size=(rows, 10), dtype=np.int16)

    with (
        (folder / "validated.tsv").open("w", encoding="utf-8") as table,
        (folder / "clip_durations.tsv").open("w", encoding="utf-8") as durations,
    ):
        table.write(HEADER.replace(" ", "\t") + "\n")
        durations.write("clip\tduration[ms]\n")
        for row, owner in enumerate(owners.tolist()):
            clip = f"common_voice_en_{row:08}.mp3"
            os.link(f"{folder}/{row % ORIGINALS}.mp3", f"{folder}/clips/{clip}")
            sentence = " ".join([words[word] for word in sentences[row].tolist()]).capitalize()
            sentence = f'"{sentence}," it’s said.' if row % 20 == 0 else f"{sentence}."
            table.write(f"{ids[owner]}\t{clip}\t{row:064x}\t{sentence}\t\t2\t0\ttwenties\t\t\t\ten\t\n")
            durations.write(f"{clip}\t{milliseconds[row % ORIGINALS]}\n")


def measure(name: str, step: Callable[[], object]) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    step()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = peak_mib(os.getpid())
    print(f"{name:12} {wall:6.1f} s wall {cpu:6.1f} s CPU {peak:6.0f} MiB peak", flush=True)


def start_training(manifest: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        recipe = Path(scratch) / "recipe.yaml"
        recipe.write_text(json.dumps(RECIPE | {"data": {"train": str(manifest)}}))
        command = [sys.executable, "-m", "fedvox", "train", recipe, "--out", Path(scratch) / "run"]
        environment, started, printed = (
            os.environ | {"FEDVOX_CACHE": scratch, "FEDVOX_HOME": scratch},
            time.perf_counter(),
            "",
        )
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
            assert process.stderr
            while "round 1/" not in printed:
                printed += process.stderr.readline() or sys.exit(f"fedvox train ended early:\n{printed}")
            wall, peaks = time.perf_counter() - started, list(family_peaks_mib(process.pid).values())
            process.kill()
            process.stderr.read()  # It closes when the other worker has ended too.
    by_worker = " + ".join(f"{peak:.0f}" for peak in peaks)
    print(f"{'train':12} {wall:6.1f} s wall {'':12} {sum(peaks):6.0f} MiB peak ({by_worker})", flush=True)


def run_step(name: str, folder: Path) -> None:
    manifest = folder / "manifests" / "validated.jsonl"
    if name == "prepare":
        measure(name, lambda: prepare(folder / "en", manifest.parent))
    elif name == "open":
        measure(name, lambda: Manifest(manifest))
    elif name == "fingerprint":
        measure(name, Manifest(manifest).fingerprint)
    elif name == "split":
        measure(name, lambda: split(manifest, folder / "parts", parts={"seed": 10, "users": 90}))
    else:
        start_training(manifest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--speakers", type=int, default=35_000)
    parser.add_argument("--keep", type=Path, help="work in this folder and keep it; its corpus is reused")
    parser.add_argument("--step", nargs="+", choices=STEPS, default=STEPS, help="measure only these")
    arguments = parser.parse_args()
    # A fresh process for each step, so that the peak memory is that step's own.
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        folder = arguments.keep or Path(scratch)
        if not (folder / "en").exists():
            pool.submit(write_corpus, folder / "en", arguments.rows, arguments.speakers).result()
        for name in STEPS:
            if name in arguments.step or (name == "prepare" and not (folder / "manifests").exists()):
                pool.submit(run_step, name, folder).result()


if __name__ == "__main__":
    main()
