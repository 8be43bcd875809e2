"""The folder that `fedvox deploy` writes, and the commands that run it."""

import json
import re
import shlex
import shutil
import socket
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedvox.deploy.policy import PrivacyPolicy
from fedvox.deploy.settings import RunOptions, deployable
from fedvox.deploy.setup.certificates import write_certificates
from fedvox.deploy.setup.defaults import DEADLINE, LINK_PORT, LOOPBACK, PORT
from fedvox.errors import FedvoxError, log
from fedvox.files import make_folder, write_json, write_text
from fedvox.models.folder import ModelFolder
from fedvox.plugins import require
from fedvox.privacy.ledger import MAX_NODES
from fedvox.recipe.loading import to_yaml
from fedvox.recipe.schema import NODES, DataSettings, Recipe
from fedvox.runs.folder import RunFolder
from fedvox.runs.specification import Purpose
from fedvox.training.setup.inputs import open_inputs
from fedvox.training.setup.specification import new_run

QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
_PINNING = {
    "On each node: send this line to the other operators, and gather all of theirs in roster.txt": [
        "fedvox node identity"
    ],
    "On each node: read the terms, and compare the fingerprint with the other operators": [
        "fedvox node pin node/terms.json --roster roster.txt"
    ],
}
_TEMPLATES = Environment(
    loader=PackageLoader("fedvox.deploy.setup"), undefined=StrictUndefined, keep_trailing_newline=True
)


@dataclass(frozen=True)
class Deployment:
    """Flower 1.42 serves nodes and its control API on one port, and anyone who reaches that API may register
    keys and run code on every node. So the SuperLink stays on loopback, and nginx exposes the nodes' part."""

    path: Path
    host: str = LOOPBACK
    port: int = PORT
    link_port: int = LINK_PORT
    listen: str | None = None  # nginx's address, if not that of `host`

    @property
    def app(self) -> Path:
        return self.path / "app"

    @property
    def server(self) -> Path:
        """Secret: the TLS key, and the SuperLink's database, through which the sums pass."""
        return self.path / "server"

    @property
    def node(self) -> Path:
        """What each node gets a copy of."""
        return self.path / "node"

    @property
    def environment(self) -> dict[str, str]:
        """Of the SuperLink and of `flwr`."""
        return QUIET | {"FLWR_HOME": str(self.server)}

    def superlink(self) -> list[str]:
        return [
            *("flower-superlink", "--host", LOOPBACK, "--port", str(self.link_port)),
            *("--ssl-ca-certfile", str(self.node / "ca.crt")),
            *("--ssl-certfile", str(self.server / "tls.crt"), "--ssl-keyfile", str(self.server / "tls.key")),
            *("--database", str(self.server / "superlink.db"), "--enable-supernode-auth"),
        ]

    def gateway(self) -> list[str]:
        return ["nginx", "-p", str(self.server), "-e", "stderr", "-c", "nginx.conf"]

    def register(self, public_key: str | Path) -> list[str]:
        return ["flwr", "supernode", "register", str(public_key), "fedvox"]

    def start_node(self, key: str | Path, manifest: str | Path, folder: Path = Path("node")) -> list[str]:
        address = f"{self.host}:{self.link_port if self.host == LOOPBACK else self.port}"
        return [
            "fedvox",
            "node",
            "start",
            str(folder),
            "--manifest",
            str(manifest),
            "--key",
            str(key),
            "--server",
            address,
        ]

    def start(self) -> list[str]:
        return ["flwr", "run", str(self.app), "fedvox", "--stream"]

    def commands(self) -> dict[str, list[str]]:
        """Shell lines under what they are for, in order."""

        def export(variables: dict[str, str]) -> str:
            return "export " + " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())

        gateway = [] if self.host == LOOPBACK else [shlex.join(self.gateway())]
        return {
            "On the server, in each terminal": [export(self.environment)],
            "On the server, and keep running": [shlex.join(self.superlink()), *gateway],
            "On each node, beside a copy of the folder node/": [
                "ssh-keygen -t ecdsa -b 384 -N '' -f node.key"
            ],
            **(_PINNING if (self.node / "terms.json").exists() else {}),
            "On the server, with each node's public key": [shlex.join(self.register("node.key.pub"))],
            "On each node, with its own manifest, and keep running": [
                shlex.join(self.start_node("node.key", "train.jsonl"))
            ],
            "On the server, to start the run or to resume it": [shlex.join(self.start())],
        }

    def write(self, recipe: Recipe, run: Path, options: RunOptions) -> None:
        """Check the recipe and write the folder. A second time keeps its certificates and nodes."""
        require("flwr", "flower", "A deployment")
        self._check(options)
        options, inputs = _with_node_noise(recipe, options), open_inputs(deployable(recipe))
        recipe, terms = inputs.recipe, None
        if not RunFolder(run).checkpoint.exists() or options.deadline or recipe.privacy.bands == "auto":
            spec = new_run(inputs, Purpose()).spec  # refuses a budget that cannot be met
            assert spec.plan  # A deployed run is federated.
            privacy = recipe.privacy.model_copy(update={"bands": spec.plan.bands})  # Nodes need the number.
            recipe = recipe.model_copy(update={"privacy": privacy})
            if options.fewest_nodes and options.deadline:
                terms = PrivacyPolicy.of(spec, options.fewest_nodes, options.deadline)
        values = asdict(options) | {
            "run": _toml(run),
            "timeout": float(options.timeout),
            "node_speakers": options.node_speakers or recipe.privacy.population,
            # A node has a few requests open at once, and each takes two connections. The rest is for
            # strangers.
            "connections": 1024 + 16 * options.nodes,
            "authority": _toml(self.node / "ca.crt"),
            "listen": self.listen or _address_to_listen_on(self.host),
            "port": self.port,
            "link_port": self.link_port,
        }
        for folder, mode in ((self.server, 0o700), (self.app, 0o777), (self.node, 0o777)):
            make_folder(self.path)
            make_folder(folder, mode)
        for folder, name in (
            (self.server, "config.toml"),
            (self.server, "nginx.conf"),
            (self.app, "pyproject.toml"),
            (self.app, "app.py"),
        ):
            write_text(folder / name, _TEMPLATES.get_template(f"{name}.jinja").render(values))
        write_text(self.app / "recipe.yaml", to_yaml(recipe))
        named = self.server / "host"
        if not named.exists() or named.read_text() != self.host:
            write_certificates(
                self.host, self.node / "ca.crt", self.server / "tls.crt", self.server / "tls.key"
            )
            write_text(named, self.host)
        teacher = self._give_to_nodes("teacher", inputs.teacher.folder) or inputs.teacher.name
        data = DataSettings(train=NODES, teacher=teacher, min_confidence=recipe.data.min_confidence)
        without_paths = {"data": data, "init": self._give_to_nodes("seed", inputs.seed_model) or recipe.init}
        write_text(self.node / "recipe.yaml", to_yaml(recipe.model_copy(update=without_paths)))
        if terms:
            write_json(self.node / "terms.json", terms.model_dump())
        else:
            (self.node / "terms.json").unlink(missing_ok=True)

    def _give_to_nodes(self, role: str, model: ModelFolder | None) -> str | None:
        """Copy a model that is not on the hub to node/ROLE. Returns ROLE if there is a copy."""
        copy, source = self.node / role, model.path if model and not model.on_hub else None
        if source and source.resolve() == copy.resolve():
            return role
        shutil.rmtree(copy, ignore_errors=True)
        if source:
            make_folder(copy)
            for file in filter(Path.is_file, source.iterdir()):
                shutil.copy(file, copy)
        return role if source else None

    def _check(self, options: RunOptions) -> None:
        nodes, timeout, node_speakers = options.nodes, options.timeout, options.node_speakers
        if (
            self.path.exists()
            and not self.server.is_dir()
            and (self.path.is_file() or any(self.path.iterdir()))
        ):
            raise FedvoxError(f"{self.path} holds other files, and no deployment. Choose a new --out.")
        for name in (self.host, self.listen or self.host):
            if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?", name):
                raise FedvoxError(f"{name!r} is no host name or IPv4 address. Give it without a port.")
        if not (0 < self.port < 65536 and 0 < self.link_port < 65536) or self.port == self.link_port:
            raise FedvoxError("--port and --link-port must be two different numbers from 1 to 65535.")
        if nodes < 1 or not 0 < timeout <= 10**6 or (node_speakers is not None and node_speakers < 1):
            raise FedvoxError("--nodes, --node-speakers and --timeout (at most 1e6 seconds) must be above 0.")


def _address_to_listen_on(host: str) -> str:
    """Debian and Ubuntu give a machine's own name a loopback address, where no node could reach nginx."""
    if host.partition(".")[0].lower() == socket.gethostname().partition(".")[0].lower() != "localhost":
        with suppress(OSError):
            if socket.gethostbyname(host).startswith("127."):
                log.warning(
                    f"Here {host} is a loopback address, so nginx will listen on all addresses. --listen "
                    "names one."
                )
                return "0.0.0.0"
    return host


def _with_node_noise(recipe: Recipe, options: RunOptions) -> RunOptions:
    """Fill in and check what only noise at the nodes needs."""
    privacy, nodes = recipe.privacy, options.nodes
    if privacy.noise_at == "server":
        if options.fewest_nodes is not None or options.deadline is not None:
            raise FedvoxError("--fewest-nodes and --deadline are for privacy.noise_at=nodes. Leave them out.")
        return options
    fewest = (
        max(privacy.colluders + 1, -(-nodes // 2)) if options.fewest_nodes is None else options.fewest_nodes
    )
    deadline = DEADLINE if options.deadline is None else float(options.deadline)
    if not privacy.colluders < fewest <= nodes <= MAX_NODES:
        raise FedvoxError(
            f"With privacy.colluders={privacy.colluders}, --nodes must be from {privacy.colluders + 1} to "
            f"{MAX_NODES}, and --fewest-nodes from {privacy.colluders + 1} to --nodes."
        )
    if not 0 < deadline < options.timeout:
        raise FedvoxError(
            f"--deadline is {deadline:g}, and must be above 0 and below --timeout, {options.timeout:g}."
        )
    return replace(options, fewest_nodes=fewest, deadline=deadline)


def _toml(path: str | Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)
