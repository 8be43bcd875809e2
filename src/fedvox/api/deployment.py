"""Training across machines, and trying that out on one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedvox.deploy import tryout as trying
from fedvox.deploy.settings import RunOptions
from fedvox.deploy.setup import defaults
from fedvox.deploy.setup.folder import Deployment
from fedvox.errors import FedvoxError
from fedvox.privacy.ledger import MAX_NODES
from fedvox.recipe.loading import flatten, load_recipe
from fedvox.recipe.schema import NODES, Recipe
from fedvox.runs.folder import RunFolder
from fedvox.runs.results import Run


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
    fewest_nodes: int | None = None,
    deadline: float | None = None,
) -> dict[str, list[str]]:
    """Write the Flower app for a recipe in `out`. Returns the commands to run, under where they are run."""
    changes = dict(overrides or {})
    if flatten(changes, "The overrides").get("data.train") not in (None, NODES):
        raise FedvoxError("Each node names its own manifest, so leave data.train out.")
    target = Deployment(Path(out).expanduser().absolute(), host, port, link_port, listen)
    loaded = _for_nodes(recipe, changes | {"data.train": NODES}, nodes)
    target.write(
        loaded, target.path / "run", RunOptions(nodes, timeout, node_speakers, fewest_nodes, deadline)
    )
    return target.commands()


def tryout(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    nodes: int = 3,
    timeout: float = defaults.TIMEOUT,
    deadline: float | None = None,
) -> Run:
    """Train with a SuperLink and `nodes` nodes on loopback, which share the speakers of data.train."""
    trying.tryout(_for_nodes(recipe, overrides or {}, nodes), RunFolder(out), nodes, timeout, deadline)
    return Run.open(out)


def _for_nodes(recipe: str | Path, overrides: Mapping[str, Any], nodes: int) -> Recipe:
    """`nodes` takes the place of privacy.nodes, which the number of colluders is checked against."""
    changes = flatten(overrides, "The overrides")
    loaded = load_recipe(recipe, changes | {"privacy.nodes": MAX_NODES})
    masked = loaded.privacy.noise_at == "nodes"
    if masked and not 2 <= nodes <= MAX_NODES:
        raise FedvoxError(f"With privacy.noise_at=nodes, --nodes must be from 2 to {MAX_NODES}, not {nodes}.")
    return load_recipe(recipe, changes | {"privacy.nodes": nodes if masked else None})
