"""The time that the ledger of people adds to a run's start, with many speakers and many earlier runs.

Each earlier run has its own noise and a random half of the speakers, so nearly no two people have the same
history. `first_sight` is paid once for a speaker's rows, whose recordings are then read. `start` is all that
a later run does with the ledger before round 1, from opening it to its first checkpoint. Reading the manifest
and calibrating the noise are left out, because a run did them before there was a ledger.
"""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import output

import fedvox
from fedvox.manifest.index import Manifest
from fedvox.privacy.ledger import Spend
from fedvox.privacy.people.ledger import Charge, open_ledger
from fedvox.recipe.loading import build
from fedvox.runs.folder import RunFolder
from fedvox.runs.identities import roster_of
from fedvox.runs.specification import Purpose
from fedvox.training.reservation import note_checkpoint, reserve_new_run
from fedvox.training.setup import specification
from fedvox.training.setup.inputs import open_inputs
from fedvox.training.setup.planning import planned_spend

DELTA, CLIP_BYTES = 1e-7, 4000  # A second of Opus is about so long. Nothing decodes these files.


def write_corpus(folder: Path, speakers: int, clips: int) -> Path:
    """Each speaker has one recording, which is cut into so many clips."""
    rng = np.random.default_rng(0)
    with (folder / "users.jsonl").open("w") as manifest:
        for speaker in range(speakers):
            (folder / f"{speaker}.opus").write_bytes(rng.bytes(CLIP_BYTES))
            row = {
                "audio_filepath": f"{speaker}.opus",
                "text": "yes",
                "duration": 1,
                "speaker": f"s{speaker}",
            }
            manifest.writelines(json.dumps(row | {"offset": clip}) + "\n" for clip in range(clips))
    return folder / "users.jsonl"


def timed(work: Callable[[], object]) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}


def measure(folder: Path, speakers: int, clips: int, runs: int) -> dict[str, object]:
    path, rng = write_corpus(folder, speakers, clips), np.random.default_rng(0)
    manifest, cohort = Manifest(path), max(1, speakers // 100)

    def first_sight() -> None:
        with open_ledger() as ledger:
            ledger.set_limit(ledger.identify(roster_of(manifest)), 100, DELTA)

    results: dict[str, object] = {"speakers": speakers, "rows": len(manifest), "runs": runs}
    results["first_sight"] = timed(first_sight)
    with open_ledger() as ledger:
        people = ledger.identify(roster_of(manifest))
        for run in range(runs):
            spends = (Spend("poisson", cohort, speakers, 1 + run / 100, 100),)
            ledger.record(
                Charge(str(run), spends, 2, DELTA, "rdp", saved=100), people[rng.random(speakers) < 0.5]
            )
        ledger.total(people, DELTA)  # Each run's start would have stored the curves of the runs before it.
    values = {"data.train": str(path), "rounds": 100, "cohort": cohort, "privacy.epsilon": 2}
    values |= {"privacy.delta": DELTA, "privacy.clip": 0.01, "model.width": 16, "model.blocks": 1}
    inputs = open_inputs(build(values | {"model.heads": 2, "model.mlp": 16}, "the benchmark"))
    planned_spend(inputs.recipe, ())  # The accountant keeps its answers.
    digests = specification.fingerprints(inputs)
    specification.fingerprints = lambda inputs: digests

    def start() -> None:
        with (run := RunFolder(folder / "run")).locked():
            spec = reserve_new_run(inputs, run, Purpose()).spec
            note_checkpoint(run, spec, 0)
            results["total_epsilon"] = spec.total_epsilon

    results["start"] = timed(start)
    results["show"] = timed(lambda: fedvox.budget.show(path))
    return results | {"ledger_mib": (folder / "home/ledger.sqlite").stat().st_size / 2**20}


def main() -> None:
    parser = output.parser(__doc__)
    parser.add_argument("--speakers", type=output.positive, default=100_000)
    parser.add_argument("--clips", type=output.positive, default=5, help="of each speaker")
    parser.add_argument("--runs", type=output.positive, default=50)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        os.environ["FEDVOX_HOME"] = str(Path(scratch) / "home")
        results = measure(Path(scratch), arguments.speakers, arguments.clips, arguments.runs)
    output.show(results, arguments.json)


if __name__ == "__main__":
    main()
