"""Writing the folder of a deployment."""

import json
import re
import shutil
import socket
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedvox.deploy.policy import PrivacyPolicy
from fedvox.deploy.settings import RunOptions, deployable
from fedvox.deploy.setup.certificates import write_certificates
from fedvox.deploy.setup.defaults import TIMEOUT
from fedvox.deploy.setup.layout import Deployment
from fedvox.deploy.setup.services import compose_text, service_files, unit_word
from fedvox.deploy.setup.timing import with_defaults
from fedvox.errors import FedvoxError, log
from fedvox.files import make_folder, write_json, write_text
from fedvox.models.folder import ModelFolder
from fedvox.outputs import Output, OutputExistsError
from fedvox.plugins import require
from fedvox.recipe.loading import to_yaml
from fedvox.recipe.schema import NODES, Recipe
from fedvox.runs.folder import RunFolder
from fedvox.runs.specification import Purpose
from fedvox.training.setup.inputs import Inputs, open_inputs
from fedvox.training.setup.specification import new_run

_TEMPLATES = Environment(
    loader=PackageLoader("fedvox.deploy.setup"), undefined=StrictUndefined, keep_trailing_newline=True
)
_TEMPLATES.filters |= {"compose": compose_text, "unit": unit_word}


def write_deployment(
    deployment: Deployment, recipe: Recipe, run: Path, options: RunOptions, overwrite: bool = False
) -> None:
    """Check the recipe and write the folder. A second time keeps its certificates and nodes."""
    require("flwr", "flower", "A deployment")
    _check(deployment, options)
    inputs = open_inputs(deployable(recipe))
    recipe, policy, options = inputs.recipe, None, with_defaults(inputs.recipe, options)
    if not RunFolder(run).checkpoint.exists() or options.deadline or recipe.privacy.bands == "auto":
        spec = new_run(inputs, Purpose()).spec  # refuses a budget that cannot be met
        assert spec.plan  # A deployed run is federated.
        privacy = recipe.privacy.model_copy(update={"bands": spec.plan.bands})  # Nodes need the number.
        recipe = recipe.model_copy(update={"privacy": privacy})
        policy = PrivacyPolicy.of(spec, options) if options.deadline else None
    seed, teacher = (deployment.node / role for role in ("seed", "teacher"))
    settings = _server_settings(deployment, recipe, run, options) | _node_settings(deployment, inputs, recipe)
    copies = {seed: _local_folder(inputs.seed_model), teacher: _local_folder(inputs.teacher.folder)}
    # These must agree with each other, so one that was edited stops all from being written.
    outputs = {
        # Earlier releases left no note of what they wrote.
        path: Output(path, "deploy", copies.values(), overwrite, is_ours=lambda _: True).check(path in copies)
        for path in (*settings, *copies)
        if not (path in copies and copies[path] == path.resolve())
    }
    _make_server(deployment)
    for path, output in outputs.items():
        if path in settings:
            output.write_text(settings[path])
        else:
            _copy_model(copies[path], output)
    if policy:
        write_json(deployment.policy, policy.model_dump())
    else:
        deployment.policy.unlink(missing_ok=True)
    for path, (template, values) in service_files(deployment, recipe).items():
        try:  # Staff adapt these to their machine.
            Output(path, "deploy", overwrite=overwrite).write_text(_rendered(template, values))
        except OutputExistsError:
            log.warning(f"{path} may have been edited, so it is kept as it is. --overwrite replaces it.")


def _server_settings(
    deployment: Deployment, recipe: Recipe, run: Path, options: RunOptions
) -> dict[Path, str]:
    server, app, authority = deployment.server, deployment.app, deployment.node / "ca.crt"
    values = asdict(options) | {
        "run": _toml(run),
        # A node has a few requests open at once, and each takes two connections. The rest is for strangers.
        "connections": 1024 + 16 * options.nodes,
        "authority": _toml(authority),
        "listen": deployment.listen or _address_to_listen_on(deployment.host),
        "port": deployment.port,
        "link_port": deployment.link_port,
    }
    paths = (server / "config.toml", server / "nginx.conf", app / "pyproject.toml", app / "app.py")
    return {path: _rendered(path.name, values) for path in paths} | {deployment.recipe: to_yaml(recipe)}


def _make_server(deployment: Deployment) -> None:
    """Its folders and its certificates."""
    server, authority = deployment.server, deployment.node / "ca.crt"
    make_folder(deployment.path)
    for folder, mode in ((server, 0o700), (deployment.keys, 0o700), (deployment.node, 0o777)):
        make_folder(folder, mode)
    named = server / "host"
    if not named.exists() or named.read_text() != deployment.host:
        write_certificates(deployment.host, authority, server / "tls.crt", server / "tls.key")
        write_text(named, deployment.host)


def _node_settings(deployment: Deployment, inputs: Inputs, recipe: Recipe) -> dict[Path, str]:
    """They name no path of the server. A model that is not on the hub is copied beside them."""
    teacher = "teacher" if _local_folder(inputs.teacher.folder) else inputs.teacher.name
    data = recipe.data.model_copy(update={"train": NODES, "dev": None, "public": None, "teacher": teacher})
    init = "seed" if _local_folder(inputs.seed_model) else recipe.init
    return {deployment.node / "recipe.yaml": to_yaml(recipe.model_copy(update={"data": data, "init": init}))}


def _rendered(template: str, values: dict[str, Any]) -> str:
    return _TEMPLATES.get_template(f"{template}.jinja").render(values)


def _local_folder(model: ModelFolder | None) -> Path | None:
    return model.path.resolve() if model and not model.on_hub else None


def _copy_model(source: Path | None, output: Output) -> None:
    """Without a source, an earlier copy is removed."""
    if not source:
        shutil.rmtree(output.path, ignore_errors=True)
        return
    with output.folder() as copy:
        for file in filter(Path.is_file, source.iterdir()):
            shutil.copy(file, copy)


def _check(deployment: Deployment, options: RunOptions) -> None:
    nodes, node_speakers = options.nodes, options.node_speakers
    timeout = TIMEOUT if options.timeout is None else options.timeout
    # Many a project has a folder called server.
    is_deployment = deployment.keys.is_dir() or (deployment.server / "host").is_file()
    if (
        deployment.path.exists()
        and not is_deployment
        and (deployment.path.is_file() or any(deployment.path.iterdir()))
    ):
        raise FedvoxError(f"{deployment.path} holds other files, and no deployment. Choose a new --out.")
    for name in (deployment.host, deployment.listen or deployment.host):
        if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?", name):
            raise FedvoxError(f"{name!r} is no host name or IPv4 address. Give it without a port.")
    if (
        not (0 < deployment.port < 65536 and 0 < deployment.link_port < 65536)
        or deployment.port == deployment.link_port
    ):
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


def _toml(path: str | Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)
