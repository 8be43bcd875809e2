"""A whole federation of real Flower processes on loopback, started with a deployment's own commands."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Self

from fedvox.deploy.setup.certificates import write_node_key
from fedvox.deploy.setup.defaults import LOOPBACK
from fedvox.deploy.setup.folder import Deployment
from fedvox.errors import FedvoxError, log

START_SECONDS = 120
_PR_SET_PDEATHSIG = 1


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)
        ]


class LocalFederation:
    """Leaving the `with` block ends every process. Each one's output is in the deployment's `logs`."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.processes: dict[str, subprocess.Popen[str]] = {}
        self.logs = deployment.path / "logs"
        self.logs.mkdir(0o700, exist_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self.processes)):
            self.kill(name)

    def start_link(self) -> None:
        self.start("superlink", self.deployment.superlink())
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.check()
            with suppress(OSError), socket.create_connection((LOOPBACK, self.deployment.link_port), 1):
                return
            time.sleep(0.1)
        raise FedvoxError(
            f"The SuperLink did not start in {START_SECONDS} s. Try again on a quieter machine."
        )

    def register(self, names: Sequence[str]) -> None:
        for name in names:
            write_node_key(self.deployment.path / f"{name}.key")
            command = self.deployment.register(self.deployment.path / f"{name}.key.pub")
            self.start(f"register-{name}", command)
        for name in names:
            if self.processes[f"register-{name}"].wait():
                self.check()
            del self.processes[f"register-{name}"]

    def start_node(self, name: str, manifest: Path, home: Path | None = None) -> None:
        path = self.deployment.path
        command = self.deployment.start_node(path / f"{name}.key", manifest, self.deployment.node)
        self.start(name, [sys.executable, "-P", "-m", *command, "--home", str(home or path / name)])

    def run(self) -> None:
        """Start or resume the run, and pass on the server's messages until it ends."""
        process = self.start("run", self.deployment.start())
        with self.log_of("run").open(encoding="utf-8", errors="replace") as lines:
            while process.poll() is None:
                self.check()
                time.sleep(0.2)
                self._relay(lines)
            self._relay(lines)
        self.check()
        del self.processes["run"]

    def start(self, name: str, command: list[str]) -> subprocess.Popen[str]:
        environment = os.environ | self.deployment.environment
        # Flower starts its own programs by name, and a user need not have activated the environment.
        environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), environment.get("PATH", "")])
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))  # for plug-ins
        environment |= {"PYTHONUNBUFFERED": "1", "NO_PROXY": "*", "no_proxy": "*"}
        # Nodes that each took every core would fight for them.
        environment.setdefault("OMP_NUM_THREADS", "1")
        with self.log_of(name).open("w") as output:
            self.processes[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                text=True,
                env=environment,
                start_new_session=True,
                preexec_fn=_end_with_parent if sys.platform == "linux" else None,
            )
        return self.processes[name]

    def kill(self, name: str) -> None:
        """With its children. Those that Flower has detached end when they see their parent gone."""
        process = self.processes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def check(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None and (
                process.returncode or not name.startswith(("run", "register"))
            ):
                raise FedvoxError(f"The process {name} has exited. Its log ends with:\n{self.tail(name)}")

    def tail(self, name: str) -> str:
        return "\n".join(self.log_of(name).read_text(encoding="utf-8", errors="replace").splitlines()[-15:])

    def log_of(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def _relay(self, lines: IO[str]) -> None:
        for line in lines:
            _, ours, message = line.rstrip().partition("fedvox: ")
            if message.startswith("Error: "):
                raise FedvoxError(message.removeprefix("Error: "))
            if ours:
                log.info(message)


def _end_with_parent() -> None:
    """Even a `kill -9` of this command must not leave a SuperLink behind."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
