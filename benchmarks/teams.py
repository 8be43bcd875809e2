"""A contestant's processes: starting them and ordering rounds, and their own side of that exchange.

A team stays alive between its rounds, blocked on its input, so contestants can alternate while warm.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import torch
from peaks import peak_mib
from torch import Tensor, distributed
from workloads import WORKLOADS, Kept

import fedvox
from fedvox.training.machine import using_device

CORES = torch.get_num_threads()  # the count that `fedvox train` goes by


@dataclass(frozen=True)
class Setup:
    workload: str
    users: int  # with data of their own
    processes: int
    threads: int  # in each process
    population: int | None = None  # fedvox: draw cohorts from this many, who share those users' data
    plain: bool = False  # pfl: train the plain model, not fedvox's


@dataclass(frozen=True)
class Round:
    seconds: float  # of the slowest process
    kept: Kept
    loss: float  # the mean over all local steps
    phases: dict[str, float]  # of the first process
    gpu_mib: float  # the peak so far


class Team:
    """The processes that run `program`, connected as torchrun would connect them, on loopback only."""

    def __init__(self, program: str, setup: Setup, python: str | Path = sys.executable) -> None:
        self.setup, self._program = setup, program
        environment = os.environ | {
            "PYTHONPATH": str(Path(fedvox.__file__).parents[1]),
            "OMP_NUM_THREADS": str(setup.threads),
        }
        if WORKLOADS[setup.workload].device().type == "cpu":
            environment["CUDA_VISIBLE_DEVICES"] = ""
        if setup.processes > 1:
            environment |= self._rendezvous()
        self._processes = [
            subprocess.Popen(
                [python, Path(__file__).with_name(program), json.dumps(asdict(setup))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=environment | {"RANK": str(rank)},
            )
            for rank in range(setup.processes)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            with suppress(BrokenPipeError), process:
                pass

    def run(self, cohort: int, kept: Kept | None = None) -> Round:
        """Train the next round. fedvox reports the blocks that it kept, and pfl is given them."""
        for process in self._processes:
            with suppress(BrokenPipeError):  # A dead process shows in its empty reply.
                print(json.dumps({"cohort": cohort, "kept": kept}), file=process.stdin, flush=True)
        replies = [self._reply(process) for process in self._processes]
        losses = [loss for reply in replies for loss in reply["losses"]]
        return Round(
            max(reply["seconds"] for reply in replies),
            kept or {user: steps for reply in replies for user, steps in reply["kept"].items()},
            sum(losses) / max(1, len(losses)),  # A Poisson cohort can be empty.
            replies[0].get("phases", {}),
            sum(reply["gpu_mib"] for reply in replies),
        )

    def peak_mib(self) -> float:
        return sum(peak_mib(process.pid) for process in self._processes)

    def _reply(self, process: subprocess.Popen[str]) -> dict[str, Any]:
        assert process.stdout
        return json.loads(process.stdout.readline() or sys.exit(f"{self._program} failed; see above."))

    def _rendezvous(self) -> dict[str, str]:
        # A store that opens its own socket listens on every interface.
        listener = socket.create_server(("127.0.0.1", 0))
        host, port = listener.getsockname()
        self._store = distributed.TCPStore(
            host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return {
            "MASTER_ADDR": host,
            "MASTER_PORT": str(port),
            "WORLD_SIZE": str(self.setup.processes),
            "TORCHELASTIC_RUN_ID": "benchmark",
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            "GLOO_SOCKET_IFNAME": "lo",
        }


class Side(Protocol):
    """One process of a contestant. Only `train` is timed."""

    losses: list[Tensor]  # of this process's steps in the last round

    def prepare(self, cohort: int, kept: Kept) -> None: ...

    def train(self) -> None: ...

    def report(self) -> dict[str, Any]: ...


def serve(build: Callable[[Setup], Side]) -> None:
    """Train the rounds that the `Team` orders. Every contestant gets fedvox's allocator setting."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not be taken for a reply.
    setup = Setup(**json.loads(sys.argv[1]))
    device = WORKLOADS[setup.workload].device()
    gpu = device.type == "cuda"
    with using_device(device, setup.threads):
        side = build(setup)
        for order in sys.stdin:
            side.prepare(**json.loads(order))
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
