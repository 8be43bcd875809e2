"""A deployment's processes on this machine, started with its own commands."""

import ctypes
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO, Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_ssh_public_key

from fedvox.deploy.flower.registry import registered_nodes
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.setup.defaults import LOOPBACK
from fedvox.deploy.setup.layout import Deployment
from fedvox.errors import FedvoxError, log

START_SECONDS = 120
_PR_SET_PDEATHSIG = 1


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)
        ]


class Processes:
    """Leaving the `with` block ends every process. Each one's output is in the deployment's `logs`."""

    def __init__(self, deployment: Deployment, threads: int | None = None) -> None:
        """`threads` is for each process, where several that compute share the machine."""
        self.deployment, self._threads = deployment, threads
        self._tried_keys: set[bytes] = set()
        deployment.keys.mkdir(0o700, exist_ok=True)
        self.processes: dict[str, subprocess.Popen[str]] = {}
        self.logs = deployment.path / "logs"
        self.logs.mkdir(0o700, exist_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self.processes)):
            self.kill(name)

    def start_link(self) -> None:
        try:  # Otherwise the wait below would take another program for the SuperLink.
            socket.create_server((LOOPBACK, self.deployment.link_port)).close()
        except OSError:
            raise FedvoxError(
                f"Port {self.deployment.link_port} is in use. Stop the program that has it, or deploy with "
                "another --link-port."
            ) from None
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

    def register_keys(self) -> None:
        """Register the public keys in the deployment's keys/ that the SuperLink does not know yet."""
        for path in sorted(self.deployment.keys.glob("*.pub")):
            if (content := path.read_bytes()) in self._tried_keys:
                continue
            self._tried_keys.add(content)
            if (key := _as_pem(content)) and key in registered_nodes(self.deployment.database):
                continue
            if key:
                self.start("register", self.deployment.register(path)).wait()
                del self.processes["register"]
            if key in registered_nodes(self.deployment.database):
                log.info(f"Registered {path.name}.")
            else:
                log.warning(fault := f"{path} was not registered. It must be a node's own node.key.pub.")
                self.deployment.activity.fault(fault)

    def start_node(self, name: str, manifest: Path, state: NodeState) -> None:
        """A node on this machine. Its key is registered by the next `register_keys`."""
        state.ensure_identity()
        shutil.copy(state.public_key, self.deployment.keys / f"{name}.pub")
        command = self.deployment.start_node(manifest, self.deployment.node)
        self.start(name, [sys.executable, "-P", "-m", *command, "--home", str(state.path)])

    def run(self) -> None:
        """Start or resume the run, and pass on the server's messages. Raises unless it finishes."""
        self.register_keys()
        process = self.start("run", self.deployment.start())
        with self.log_of("run").open(encoding="utf-8", errors="replace") as lines:
            while process.poll() is None:
                self.check()
                self.register_keys()
                time.sleep(0.2)
                self._relay(lines)
            self._relay(lines)
        self.check()
        del self.processes["run"]
        if not (self.deployment.run().statement() or {}).get("finished"):  # `flwr run` exits with 0 anyway.
            raise FedvoxError(f"The run ended early. Its log ends with:\n{self.tail('run')}")

    def start(self, name: str, command: list[str]) -> subprocess.Popen[str]:
        environment = os.environ | self.deployment.environment
        # Flower starts its own programs by name, and a user need not have activated the environment.
        environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), environment.get("PATH", "")])
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))  # for plug-ins
        direct = ",".join(
            filter(None, [LOOPBACK, "localhost", os.getenv("no_proxy") or os.getenv("NO_PROXY")])
        )
        environment |= {"PYTHONUNBUFFERED": "1", "NO_PROXY": direct, "no_proxy": direct}
        if self._threads:
            environment.setdefault("OMP_NUM_THREADS", str(self._threads))
        # nginx's workers would outlive a killed master, and keep its port.
        ending = signal.SIGTERM if name == "gateway" else signal.SIGKILL
        with self.log_of(name).open("w") as output:
            self.processes[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                text=True,
                env=environment,
                start_new_session=True,
                preexec_fn=partial(_end_with_parent, ending) if sys.platform == "linux" else None,
            )
        return self.processes[name]

    def kill(self, name: str) -> None:
        """With its children. Those that Flower has detached end when they see their parent gone."""
        process = self.processes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def check(self, may_end: Sequence[str] = ("run",)) -> None:
        """Raise if a process has failed, or has ended although it should go on."""
        for name, process in self.processes.items():
            if process.poll() is not None and (process.returncode or name not in may_end):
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


def _end_with_parent(ending: int) -> None:
    """Even a `kill -9` of this command must not leave a SuperLink behind."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ending)


def _as_pem(public_key: bytes) -> bytes | None:
    with suppress(ValueError, UnsupportedAlgorithm):
        return load_ssh_public_key(public_key).public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    return None
