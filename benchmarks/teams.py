"""A team is the processes of one implementation, fedvox or pfl. It trains a timed round on request.

A team stays alive between its rounds, blocked on its input, so contestants can alternate while warm.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from launch import Launched
from peaks import peak_mib
from torch import Tensor, distributed
from workloads import WORKLOADS, KeptBlocks

from fedvox.training.setup.machine import using_device


@dataclass(frozen=True)
class Setup:
    workload: str
    users: int  # with data of their own
    processes: int
    threads: int  # in each process
    population: int | None = None  # fedvox: draw cohorts from this many, who share those users' data
    precision: str = "float32"
    plain: bool = False  # pfl: train the plain model, not fedvox's


@dataclass(frozen=True)
class Round:
    seconds: float  # of the slowest process
    kept: KeptBlocks
    loss: float  # the mean over all local steps
    phases: dict[str, float]  # of the first process
    gpu_mib: float  # the peak so far


class Team(Launched):
    """The processes that run `program`."""

    def __init__(self, program: str, setup: Setup, python: str | Path = sys.executable) -> None:
        self.setup, self._program = setup, program
        command = [python, Path(__file__).with_name(program), json.dumps(asdict(setup))]
        on_cpu = WORKLOADS[setup.workload].device().type == "cpu"
        super().__init__(
            command, setup.processes, setup.threads, {"CUDA_VISIBLE_DEVICES": ""} if on_cpu else {}
        )

    def run(self, cohort: int, kept: KeptBlocks | None = None) -> Round:
        """Train the next round. fedvox reports the blocks that it kept, and pfl is given them."""
        for process in self.processes:
            with suppress(BrokenPipeError):  # A dead process shows in its empty reply.
                print(json.dumps({"cohort": cohort, "kept": kept}), file=process.stdin, flush=True)
        replies = [self._reply(process) for process in self.processes]
        losses = [loss for reply in replies for loss in reply["losses"]]
        return Round(
            max(reply["seconds"] for reply in replies),
            kept or {user: steps for reply in replies for user, steps in reply["kept"].items()},
            sum(losses) / max(1, len(losses)),  # A Poisson cohort can be empty.
            replies[0].get("phases", {}),
            sum(reply["gpu_mib"] for reply in replies),
        )

    def peak_mib(self) -> float:
        return sum(peak_mib(process.pid) for process in self.processes)

    def _reply(self, process: subprocess.Popen[str]) -> dict[str, Any]:
        assert process.stdout
        return json.loads(process.stdout.readline() or sys.exit(f"{self._program} failed; see above."))


class Side(Protocol):
    """One process of a contestant. Only `train` is timed."""

    losses: list[Tensor]  # of this process's steps in the last round

    def prepare(self, cohort: int, kept: KeptBlocks) -> None: ...

    def train(self) -> None: ...

    def report(self) -> dict[str, Any]: ...


def serve(build: Callable[[Setup], Side]) -> None:
    """Train the rounds that the `Team` requests. Every contestant gets fedvox's allocator setting."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not be taken for a reply.
    setup = Setup(**json.loads(sys.argv[1]))
    device = WORKLOADS[setup.workload].device()
    gpu = device.type == "cuda"
    with using_device(device, setup.threads):
        side = build(setup)
        for request in sys.stdin:
            side.prepare(**json.loads(request))
            if setup.processes > 1:
                distributed.barrier()
            started = time.perf_counter()
            side.train()
            if gpu:
                torch.cuda.synchronize()
            reply = {
                "seconds": time.perf_counter() - started,
                "losses": [loss.item() for loss in side.losses],
                "gpu_mib": torch.cuda.max_memory_allocated() / 2**20 if gpu else 0,
            }
            print(json.dumps(reply | side.report()), file=replies, flush=True)
