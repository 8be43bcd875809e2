"""Training across machines, and trying that out on one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedvox.deploy import tryout as trying
from fedvox.deploy.setup import defaults
from fedvox.deploy.setup.folder import Deployment
from fedvox.errors import FedvoxError
from fedvox.recipe.loading import flatten, load_recipe
from fedvox.recipe.schema import NODES
from fedvox.storage.results import Run
from fedvox.storage.run_folder import RunFolder


def deploy(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    nodes: int,
    host: str = defaults.LOOPBACK,
    listen: str | None = None,
    port: int = defaults.PORT,
    link_port: int = defaults.LINK_PORT,
    timeout: float = defaults.TIMEOUT,
    node_speakers: int | None = None,
) -> dict[str, list[str]]:
    """Write the Flower app for a recipe in `out`. Returns the commands to run, under where they are run."""
    changes = dict(overrides or {})
    if flatten(changes, "The overrides").get("data.train") not in (None, NODES):
        raise FedvoxError("Each node names its own manifest, so leave data.train out.")
    target = Deployment(Path(out).expanduser().absolute(), host, port, link_port, listen)
    loaded = load_recipe(recipe, changes | {"data.train": NODES})
    target.write(loaded, target.path / "run", nodes, timeout, node_speakers)
    return target.commands()


def tryout(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    nodes: int = 3,
    timeout: float = defaults.TIMEOUT,
) -> Run:
    """Train with a SuperLink and `nodes` SuperNodes on loopback, which share the speakers of data.train."""
    trying.tryout(load_recipe(recipe, overrides), RunFolder(out), nodes, timeout)
    return Run.open(out)
