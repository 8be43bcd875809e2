"""The seconds that `fedvox train` spends on starting, checks, saving the model and the report.

    python benchmarks/start_time.py MANIFEST [--against OTHER_CHECKOUT/src]

It times a whole private run of Whisper that has almost no other work: one round on one clip of each of two
speakers, with a full cache and no calibration. The result is the median of runs that take turns.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

import output

import fedvox
from fedvox.manifest.index import Manifest
from fedvox.manifest.writing import write_manifest

SETTINGS = ["rounds=1", "cohort=2", "workers=1", "server.lr=0.002", "model.train=biases,norms"]
SETTINGS += ["client.batch_seconds=30", "privacy.population=2"]


def seconds_of_run(source: Path, settings: list[str], cache: Path) -> float:
    folder = mkdtemp(dir=cache)
    command = [
        sys.executable,
        "-m",
        "fedvox",
        "train",
        "whisper-private",
        *settings,
        "--out",
        f"{folder}/run",
    ]
    environment = {"PYTHONPATH": str(source), "FEDVOX_CACHE": str(cache), "FEDVOX_HOME": folder}
    started = time.perf_counter()
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    return sys.exit(result.stderr) if result.returncode else time.perf_counter() - started


def main() -> None:
    parser = output.parser(__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--against", type=Path, help="the source folder of another version")
    parser.add_argument("--init", default="openai/whisper-tiny")
    parser.add_argument("--repeats", type=output.positive, default=5)
    arguments = parser.parse_args()
    whole, sources = Manifest(arguments.manifest), {"seconds": Path(fedvox.__file__).parents[1]}
    if arguments.against:
        sources["against_seconds"] = arguments.against.absolute()
    with TemporaryDirectory() as scratch:
        clips = [whole[int(whole.rows(speaker)[0])] for speaker in whole.speakers[:2]]
        write_manifest(users := Path(scratch, "users.jsonl"), clips, language=whole.language)
        settings = [*SETTINGS, f"data.train={users}", f"init={arguments.init}"]
        caches = {name: Path(mkdtemp(dir=scratch)) for name in sources}
        _, *turns = (  # The first turn fills the caches.
            {name: seconds_of_run(source, settings, caches[name]) for name, source in sources.items()}
            for _ in range(1 + arguments.repeats)
        )
    output.show({name: median(turn[name] for turn in turns) for name in sources}, arguments.json)


if __name__ == "__main__":
    main()
