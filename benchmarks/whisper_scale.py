"""How a run of whisper-private, with an empty cache, grows with ten times the speakers and clips.

`seconds_per_user` is the time of the rounds, filling the cache included, over the number of updates. Memory
is summed over the workers.

With `--factor 1 --init openai/whisper-small` it gives the time and memory of a larger model.
"""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import output
from launch import CORES
from whisper_runs import add_corpus_options, manifest_of, overrides_for, timed

TRAIN = """
import json, sys, time, fedvox
times, overrides, out = [], json.loads(sys.argv[1]), sys.argv[2]
run = fedvox.train("whisper-private", overrides, out=out, progress=lambda _: times.append(time.monotonic()))
print((times[-1] - times[0]) / run.privacy["rounds"])
"""


def measure(arguments: argparse.Namespace, speakers: int) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        manifest = manifest_of(arguments.corpus, speakers, folder)
        overrides = overrides_for(manifest, arguments, arguments.precision)
        overrides["privacy.delta"] = min(1e-3, 0.1 / speakers)
        command = [sys.executable, "-c", TRAIN, json.dumps(overrides), folder / "run"]
        run = timed(
            command, 1, CORES, {"FEDVOX_CACHE": str(folder / "cache"), "FEDVOX_HOME": str(folder / "home")}
        )
        return {
            "speakers": speakers,
            "clips": len(manifest),
            "seconds": run.seconds,
            "seconds_per_user": float(run.printed) / speakers,
            "peak_memory_mib": run.peak_memory_mib,
        }


def main() -> None:
    parser = output.parser(__doc__)
    add_corpus_options(parser, speakers=12)
    parser.add_argument("--factor", type=output.positive, default=10, help="how many times the speakers")
    parser.add_argument("--precision", choices=["auto", "bfloat16", "float32"], default="auto")
    arguments = parser.parse_args()
    results: dict[str, Any] = {"small": measure(arguments, arguments.speakers)}
    if arguments.factor > 1:
        small, large = results["small"], measure(arguments, arguments.factor * arguments.speakers)
        results["large"] = large
        results["time_ratio"] = large["seconds_per_user"] / small["seconds_per_user"]
        results["memory_ratio"] = large["peak_memory_mib"] / small["peak_memory_mib"]
    output.show(results, arguments.json)


if __name__ == "__main__":
    main()
