"""Training across machines, and trying that out on one."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fedvox.deploy import serve as serving
from fedvox.deploy import tryout as trying
from fedvox.deploy.settings import RunOptions
from fedvox.deploy.setup import defaults
from fedvox.deploy.setup.folder import write_deployment
from fedvox.deploy.setup.layout import Deployment
from fedvox.deploy.setup.trust import recipe_for_nodes
from fedvox.errors import FedvoxError
from fedvox.recipe.loading import flatten
from fedvox.recipe.schema import NODES
from fedvox.runs.folder import RunFolder
from fedvox.runs.replacing import resume_or_replace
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
    timeout: float | None = None,
    node_speakers: int | None = None,
    fewest_nodes: int | None = None,
    deadline: float | None = None,
    overwrite: bool = False,
) -> dict[str, list[str]]:
    """Write a recipe's deployment in `out`. Returns the commands to run, under where they are run.

    The nodes add a private recipe's noise, unless it sets `privacy.noise_at` to `server`. A file
    that has been edited is replaced only with `overwrite`.
    """
    changes = flatten(overrides or {}, "The overrides")
    if changes.get("data.train") not in (None, NODES):
        raise FedvoxError("Each node names its own manifest, so leave data.train out.")
    target = Deployment(Path(out).expanduser().absolute(), host, port, link_port, listen)
    loaded = recipe_for_nodes(recipe, changes | {"data.train": NODES}, nodes, target.recipe)
    options = RunOptions(nodes, timeout, node_speakers, fewest_nodes, deadline)
    write_deployment(target, loaded, target.path / "run", options, overwrite)
    return target.commands()


def serve(deployment: str | Path) -> Run:
    """Run a deployment's server until its run is finished. The same call again resumes."""
    serving.serve(folder := Deployment.open(deployment))
    return Run.open(folder.run().path)


def tryout(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    nodes: int = 3,
    timeout: float | None = None,
    deadline: float | None = None,
    overwrite: bool = False,
) -> Run:
    """Train with a SuperLink and `nodes` nodes on loopback, which share the speakers of data.train.

    The same call again resumes. `overwrite` deletes a run in `out` that this call cannot resume.
    """
    run, changes = RunFolder(out), flatten(overrides or {}, "The overrides")
    loaded = partial(recipe_for_nodes, recipe, changes, nodes, run.recipe)  # It reads the run that is there.
    resume_or_replace(
        lambda: trying.tryout(loaded(), run, nodes, timeout, deadline), run, loaded(), overwrite
    )
    return Run.open(out)
