"""The paper's 255.8M-parameter model through `fedvox.train`: a private round, a checkpoint and a resume.

A first process trains round 1, and a second resumes the run for round 2. Two users take one step each on
a few seconds of the synthetic corpus, so memory is that of weights, moments and sums, not of activations.
Times are the first worker's, on the CPU. The run needs about 8 GB of disk.
"""

import json
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import output
from peaks import family_peaks_mib, peak_mib
from phases import timed_phases

import fedvox
from fedvox.recipe.loading import parse_overrides
from fedvox.runs.checkpoint import load_checkpoint
from fedvox.runs.folder import RunFolder
from fedvox.training import loop

RECIPE = {  # The model's defaults are the paper's.
    "data": {"train": "synthetic:users"},
    "cohort": 2,
    "workers": 1,
    "device": "cpu",
    "client": {"steps": 1, "batch_seconds": 3},
    "server": {"optimizer": "lamb"},
    # A Poisson cohort this small could be empty, and leave nothing to clip.
    "privacy": {"sigma": 0.5, "delta": 1e-9, "clip": 0.01, "clipping": "dim", "sampling": "fixed"},
    "cache": {"gigabytes": 0},
}


def train(folder: Path, overrides: dict[str, Any]) -> dict[str, Any]:
    """Take the run one round further."""
    rounds: list[int] = []
    peaks: list[float] = []

    def progress(report: loop.Progress) -> None:
        rounds.append(report.round)
        peaks[:] = family_peaks_mib(os.getpid()).values()  # The others are gone once `train` returns.
        if len(rounds) == 1:
            phases.clear()  # of the checkpoint that a run starts with

    started = time.perf_counter()
    with timed_phases(checkpoint=(loop, "save_checkpoint")) as phases:
        fedvox.train(folder / "recipe.yaml", overrides, out=folder / "run", progress=progress)
    seconds = time.perf_counter() - started
    peaks[0] = peak_mib(os.getpid())  # Writing the model came after the last round.
    run = RunFolder(folder / "run")
    spec, state, _ = load_checkpoint(run)
    if rounds != [overrides["rounds"] - 1, overrides["rounds"]] or state.scores.diagnostics[-1]["failed"]:
        raise RuntimeError(f"Expected one more round, with no failed update. The run went through {rounds}.")
    users = -(-spec.recipe.cohort // len(peaks))
    return {
        "parameters": spec.parameters,
        "peak_memory_mib": peaks,
        "clipping_seconds_per_user": phases["clipping"] / users,
        "noise_seconds": phases["noise"],
        "lamb_seconds": phases["optimizer"],
        "checkpoint_seconds": phases["checkpoint"],
        "checkpoint_mib": run.checkpoint.stat().st_size / 2**20,
        "total_seconds": seconds,
    }


def main() -> None:
    parser = output.parser(__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="changes, such as workers=2")
    arguments = parser.parse_args()
    results = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        (Path(scratch) / "recipe.yaml").write_text(json.dumps(RECIPE))
        for rounds, name in enumerate(("first_round", "resumed_round"), 1):
            output.say(f"Training round {rounds}")
            overrides = parse_overrides(arguments.overrides) | {"rounds": rounds}
            results[name] = pool.submit(train, Path(scratch), overrides).result()
    peak = max(peak for result in results.values() for peak in result["peak_memory_mib"])
    output.show({"peak_memory_mib_per_worker": peak} | results, arguments.json)


if __name__ == "__main__":
    main()
