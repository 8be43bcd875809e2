"""fedvox beside pfl, each in its best precision and number of processes, and in float32.

  words, sentences    rounds of fedvox's transformer from memory, on the CPU (round_race.py)
  whisper             a whole run of whisper-private from audio files, on the CPU (whisper_race.py)
  paper               rounds of the paper's model on one GPU; without one it needs hours

`ratio` is fedvox's speed over pfl's. `matmul_share` is the useful work (see `Workload.useful_flops`) over
the best matmul rate measured in the same run. Memory is summed over processes.

The first run installs pfl in benchmarks/.peer.
"""

import sys
from pathlib import Path
from typing import Any

import output
import peer
import round_race
import torch
import whisper_race
from whisper_runs import add_corpus_options
from workloads import WORKLOADS

from fedvox.models.core.hardware import has_bfloat16


def main() -> None:
    parser = output.parser(__doc__)
    parser.add_argument("--workload", nargs="+", action="extend", choices=[*WORKLOADS, "whisper"])
    parser.add_argument("--precision", choices=["bfloat16", "float32"], help="try only this one")
    parser.add_argument("--repeats", type=output.positive, default=7, help="timed rounds of each contestant")
    parser.add_argument(
        "--cohort", type=output.positive, help="users a round, instead of the workload's default"
    )
    add_corpus_options(parser, speakers=59)
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument("--fedvox-only", action="store_true", help="leave pfl out, for quick tuning")
    peers.add_argument("--peer", type=Path, metavar="PYTHON", help="use this Python's pfl; install nothing")
    peers.add_argument("--offline", action="store_true", help="leave pfl out unless it is installed already")
    arguments = parser.parse_args()
    names = arguments.workload or ["words", "sentences", "whisper"]
    if "whisper" in names and not arguments.corpus.is_dir():
        sys.exit(
            f"whisper needs speechocean762, and {arguments.corpus} is no folder. Name it with --corpus, or "
            "choose --workload words sentences."
        )
    python = peer.choose(arguments.peer, arguments.offline) if not arguments.fedvox_only else None
    results: dict[str, Any] = {}
    for name in names:
        device = WORKLOADS[name].device() if name in WORKLOADS else torch.device("cpu")
        available = ["bfloat16", "float32"] if has_bfloat16(device) else ["float32"]
        precisions = [arguments.precision] if arguments.precision else available
        if name in WORKLOADS:
            results[name] = round_race.race(name, precisions, arguments.repeats, arguments.cohort, python)
        else:
            results[name] = whisper_race.race(arguments, precisions, python)
    output.show(results, arguments.json)


if __name__ == "__main__":
    main()
