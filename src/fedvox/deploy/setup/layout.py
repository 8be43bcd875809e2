"""The paths of the folder that `fedvox deploy` writes, and the commands that run it. Needs no torch."""

import shlex
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fedvox.deploy.activity import Activity
from fedvox.deploy.setup.defaults import LINK_PORT, LOOPBACK, PORT
from fedvox.errors import FedvoxError
from fedvox.runs.folder import RunFolder

QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}


@dataclass(frozen=True)
class Deployment:
    """Flower 1.42 serves nodes and its control API on one port, and anyone who reaches that API may register
    keys and run code on the server. So the SuperLink stays on loopback, and nginx exposes the nodes' part."""

    path: Path
    host: str = LOOPBACK
    port: int = PORT
    link_port: int = LINK_PORT
    listen: str | None = None  # nginx's address, if not that of `host`

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """One that has been written. nginx's own port and address are in its settings, and are not read."""
        server = cls(path := Path(path).expanduser().absolute()).server
        try:
            address = tomllib.loads((server / "config.toml").read_text())["superlink"]["fedvox"]["address"]
            return cls(path, (server / "host").read_text(), link_port=int(address.rpartition(":")[2]))
        except PermissionError:
            raise FedvoxError(f"Only its owner can read {server}. Run this as that user.") from None
        except (OSError, KeyError, ValueError):
            raise FedvoxError(f"{path} holds no deployment. Name the --out of `fedvox deploy`.") from None

    @property
    def app(self) -> Path:
        return self.path / "app"

    @property
    def recipe(self) -> Path:
        return self.app / "recipe.yaml"

    @property
    def server(self) -> Path:
        """Secret: the TLS key, and the SuperLink's database, through which the sums pass."""
        return self.path / "server"

    @property
    def database(self) -> Path:
        return self.server / "superlink.db"

    @property
    def keys(self) -> Path:
        """`fedvox serve` registers each node's public key that is put here."""
        return self.server / "keys"

    @property
    def node(self) -> Path:
        """The bundle that each node gets a copy of."""
        return self.path / "node"

    @property
    def policy(self) -> Path:
        return self.node / "terms.json"

    @property
    def activity(self) -> Activity:
        return Activity(self.server)

    @property
    def address(self) -> str:
        """Where nodes connect."""
        return f"{self.host}:{self.link_port if self.host == LOOPBACK else self.port}"

    @property
    def environment(self) -> dict[str, str]:
        """Of the SuperLink and of `flwr`."""
        return QUIET | {"FLWR_HOME": str(self.server)}

    def config(self) -> dict[str, Any]:
        """The Flower app's: the run folder, and the `RunOptions` with hyphens in their names."""
        try:
            return tomllib.loads((self.app / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
        except (OSError, KeyError, ValueError):
            raise FedvoxError(
                f"{self.app / 'pyproject.toml'} is damaged. Run `fedvox deploy --overwrite` again."
            ) from None

    def run(self) -> RunFolder:
        """A copy of the whole deployment has its run inside it."""
        inside = self.path / "run"
        return RunFolder(inside if inside.exists() else self.config()["run"])

    def superlink(self) -> list[str]:
        return [
            *("flower-superlink", "--host", LOOPBACK, "--port", str(self.link_port)),
            *("--ssl-ca-certfile", str(self.node / "ca.crt")),
            *("--ssl-certfile", str(self.server / "tls.crt"), "--ssl-keyfile", str(self.server / "tls.key")),
            *("--database", str(self.database), "--enable-supernode-auth"),
        ]

    def gateway(self) -> list[str]:
        return ["nginx", "-p", str(self.server), "-e", "stderr", "-c", "nginx.conf"]

    def register(self, public_key: str | Path) -> list[str]:
        return ["flwr", "supernode", "register", str(public_key), "fedvox"]

    def start(self) -> list[str]:
        return ["flwr", "run", str(self.app), "fedvox", "--stream"]

    def start_node(self, manifest: str | Path, bundle: str | Path = "node") -> list[str]:
        return ["fedvox", "node", "start", str(bundle), "--manifest", str(manifest), "--server", self.address]

    def node_commands(self) -> dict[str, list[str]]:
        """All that a node's operator runs, under what it is for."""
        commands = {"send node.key.pub to the server's operator": "fedvox node identity"}
        if self.policy.exists():
            commands = {
                "send the identity to the other operators, and node.key.pub to the server's": (
                    "fedvox node identity"
                ),
                "gather the identities in roster.txt, and compare the fingerprint with the other operators": (
                    "fedvox node pin node/terms.json --roster roster.txt"
                ),
            }
        commands["with its own manifest, and keep running"] = shlex.join(self.start_node("train.jsonl"))
        return {f"On each node: {purpose}": [line] for purpose, line in commands.items()}

    def commands(self) -> dict[str, list[str]]:
        """Shell lines under what they are for, in order. Nodes run theirs beside a copy of node/."""
        variables = " ".join(f"{name}={shlex.quote(value)}" for name, value in self.environment.items())
        by_hand = [self.superlink(), *[self.gateway()] * (self.host != LOOPBACK)]
        by_hand += [self.register("node.key.pub"), self.start()]
        return {
            **self.node_commands(),
            "On the server: put each node's public key in server/keys/, and start the run or resume it": [
                shlex.join(["fedvox", "serve", str(self.path)])
            ],
            "On the server, only in place of `fedvox serve`: its parts, with the export in each terminal": [
                f"export {variables}",
                *map(shlex.join, by_hand),
            ],
        }
