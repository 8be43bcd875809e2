"""Starting one implementation's processes, connected as torchrun would connect them, on loopback only."""

import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import torch
from torch import distributed

import fedvox

CORES = torch.get_num_threads()  # the count that `fedvox train` goes by


def arrangements(workers: int) -> list[tuple[int, int]]:
    """Processes, and threads in each: a process for each worker, and one process with all threads."""
    return [(count, CORES // count) for count in sorted({workers, 1}, reverse=True)]


class Launched:
    def __init__(
        self, command: Sequence[str | Path], processes: int, threads: int, environment: Mapping[str, str]
    ) -> None:
        path = [str(Path(fedvox.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        defaults = {"PYTHONPATH": os.pathsep.join(path), "OMP_NUM_THREADS": str(threads)}
        shared = {
            **os.environ,
            **defaults,
            **environment,
            **(self._rendezvous(processes) if processes > 1 else {}),
        }
        self.processes = [
            subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=shared | {"RANK": str(rank)},
            )
            for rank in range(processes)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        for process in self.processes:
            process.kill()
            with suppress(BrokenPipeError), process:
                pass

    def _rendezvous(self, processes: int) -> dict[str, str]:
        # A store that opens its own socket listens on every interface.
        listener = socket.create_server(("127.0.0.1", 0))
        host, port = listener.getsockname()
        self._store = distributed.TCPStore(
            host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return {
            "MASTER_ADDR": host,
            "MASTER_PORT": str(port),
            "WORLD_SIZE": str(processes),
            "TORCHELASTIC_RUN_ID": "benchmark",
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            "GLOO_SOCKET_IFNAME": "lo",
        }
