"""Kill `fedvox train` with SIGKILL at random moments, and check that nothing is lost. Needs Linux.

    python benchmarks/kills.py [--kills 50] [--seed 0]

After each kill no worker may be left, the ledger must count the checkpoint's rounds, and nothing published
may be ahead of the checkpoint. In the end each run must equal, byte for byte, one that had the same key
and was never interrupted.
"""

import argparse
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import yaml

import fedvox
from fedvox.cli.main import main as command_line
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import CORPUS, manifest_path
from fedvox.manifest.writing import write_manifest
from fedvox.privacy.key import Key
from fedvox.runs.checkpoint import load_checkpoint
from fedvox.runs.folder import RunFolder

PRIVATE = {"privacy": {"epsilon": 8, "delta": 1e-3, "clip": 0.01, "accountant": "rdp", "population": 12}}
RUNS: dict[str, dict[str, Any]] = {
    "private, 1 worker": PRIVATE | {"workers": 1},
    "private, 2 workers": PRIVATE | {"workers": 2},
    "central, 1 worker": {"mode": "central", "workers": 1},
    "central, 2 workers": {"mode": "central", "workers": 2},
    "SCAFFOLD, 2 workers": {"client.scaffold": True, "workers": 2},
}
TARGET_PHASES = ("anywhere", "checkpointing", "publishing", "anywhere")
PUBLISHED_FILES = (
    "metrics.jsonl",
    "privacy.json",
    "evaluation.json",
    "model/model.safetensors",
    "model/README.md",
)


def write_recipe(folder: Path, settings: dict[str, Any], rounds: int) -> Path:
    """A tiny run that checkpoints and publishes every round, so that many kills land in a write."""
    for part, utterances in (("users", 36), ("dev", 4)):
        rows = Manifest(manifest_path(f"synthetic:{part}"))[:utterances]
        write_manifest(folder / f"{part}.jsonl", rows, corpus=CORPUS)
    recipe = {
        "data": {"train": str(folder / "users.jsonl"), "dev": str(folder / "dev.jsonl")},
        "rounds": rounds,
        "cohort": 3,
        "device": "cpu",
        "evaluate_every": 3,
        "checkpoint_seconds": 0,
        "model": {"width": 16, "blocks": 2, "heads": 2, "mlp": 32},
        "client": {"steps": 1, "batch_seconds": 1},
    }
    path = folder / "recipe.yaml"
    path.write_text(yaml.safe_dump(recipe | settings))
    return path


def survivors(leader: int, patience: float = 60) -> list[int]:
    """The processes that are still alive, after `patience` seconds, of those that `leader` started."""
    deadline = time.monotonic() + patience
    while True:
        alive = []
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError, ValueError):
                state, _, _, session, *_ = path.read_text().rpartition(")")[2].split()
                if int(session) == leader and state != "Z":
                    alive.append(int(path.parent.name))
        if not alive or time.monotonic() >= deadline:
            return alive
        time.sleep(0.02)


def kill_once(recipe: Path, folder: RunFolder, rng: random.Random, target_phase: str, longest: float) -> str:
    """Start the command and kill it at a random moment. Returns what it was doing.

    Writes take a small share of the time, so some kills wait for the next write of their `target_phase`.
    """
    # Forked from a process that has done the imports, which would otherwise take most of the time.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["dp_accounting", "fedvox.api", "fedvox.cli.main"])
    log, before = folder.path.with_name("log"), _modified_at(folder.privacy)
    process = context.Process(target=_train, args=(recipe, folder.path, log, torch.get_num_threads()))
    process.start()

    def wait_for(happened: Callable[[], object]) -> None:
        while process.is_alive() and not happened():
            time.sleep(0.0002)

    try:
        if target_phase == "beginning":
            wait_for(folder.key.exists)
        else:
            wait_for(lambda: _modified_at(folder.privacy) != before)
            time.sleep(rng.uniform(0, longest))
            if target_phase in ("checkpointing", "publishing"):
                wait_for(lambda: _writing(folder) == target_phase)
    finally:
        process.kill()
        process.join()
    assert process.pid and not survivors(process.pid), "a worker outlived its leader"
    assert process.exitcode in (0, -signal.SIGKILL), log.read_text()
    statement = folder.statement()
    if statement is None:
        return "beginning"
    return "finished" if statement["finished"] else _writing(folder) or "training"


def _train(recipe: Path, out: Path, log: Path, threads: int) -> None:
    os.setsid()  # Its workers are found by their session.
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    torch.set_num_threads(threads)  # as in the reference run, because threads change a sum's rounding
    sys.argv = ["fedvox", "train", str(recipe), "--out", str(out)]
    command_line()


def _writing(folder: RunFolder) -> str | None:
    """What the scratch files show the run to be doing."""
    for where in (folder.path, folder.model, folder.private, folder.controls):
        for path in where.glob(".*"):
            saving = where in (folder.private, folder.controls) and "diagnostics" not in path.name
            return "checkpointing" if saving else "publishing"
    return None


def survive(recipe: Path, kills: int, rng: random.Random, longest: float = 0.15) -> Counter[str]:
    """Run `recipe` to its end, as many times as it takes to land `kills` kills."""
    kills_by_phase: Counter[str] = Counter()
    while kills_by_phase.total() < kills:
        folder = RunFolder(Path(tempfile.mkdtemp(dir=recipe.parent)) / "run")
        checkpointed_round, published_metrics = 0, ""
        while kills_by_phase.total() < kills:
            target_phase = (
                TARGET_PHASES[kills_by_phase.total() % len(TARGET_PHASES)] if kills_by_phase else "beginning"
            )
            phase = kill_once(recipe, folder, rng, target_phase, longest)
            if phase == "finished":
                break
            kills_by_phase[phase] += 1
            checkpointed_round, published_metrics = check_killed(
                folder, checkpointed_round, published_metrics
            )
        check_finished(recipe, folder, published_metrics)
    return kills_by_phase


def check_killed(folder: RunFolder, checkpointed_round: int, published_metrics: str) -> tuple[int, str]:
    """The checkpoint's round and the published metrics, which may only have grown."""
    statement = folder.statement()
    if statement is None:
        assert not folder.metrics.exists(), "metrics were published without a statement"
        return checkpointed_round, published_metrics
    spec, state, _ = load_checkpoint(folder)
    metrics = folder.metrics.read_text() if folder.metrics.exists() else ""
    assert state.round >= checkpointed_round, "a checkpointed round was lost"
    assert spec.plan is None or state.spent.ledger.rounds == state.round, "the ledger miscounts"
    published = [statement["rounds"], *(json.loads(line)["round"] for line in metrics.splitlines())]
    assert max(published) <= state.round, "a round was published before its checkpoint"
    assert metrics.startswith(published_metrics), "a published row changed"
    return state.round, metrics


def check_finished(recipe: Path, folder: RunFolder, published_metrics: str) -> None:
    fedvox.train(recipe, out=folder.path)
    reference = folder.path.with_name("uninterrupted")
    with mock.patch.object(Key, "generate", return_value=Key(folder.key.read_bytes())):
        fedvox.train(recipe, out=reference)
    assert folder.metrics.read_text().startswith(published_metrics), "a published row changed"
    for name in PUBLISHED_FILES:
        assert (folder.path / name).read_bytes() == (reference / name).read_bytes(), f"{name} differs"
    resumed_files, reference_files = (
        {path.relative_to(top) for path in top.rglob("*")} for top in (folder.path, reference)
    )
    assert resumed_files == reference_files, f"stray or missing files: {resumed_files ^ reference_files}"


def _modified_at(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0, help="seeds the moments of the kills")
    arguments = parser.parse_args()
    rng, total = random.Random(arguments.seed), Counter[str]()
    for number, (name, settings) in enumerate(RUNS.items()):
        with tempfile.TemporaryDirectory() as folder:
            kills = len(range(number, arguments.kills, len(RUNS)))
            landed = survive(write_recipe(Path(folder), settings, rounds=30), kills, rng)
        print(f"{name}: {dict(landed)}", file=sys.stderr)
        total += landed
    print(json.dumps({"kills": total.total(), "landed": dict(total)}))


if __name__ == "__main__":
    main()
