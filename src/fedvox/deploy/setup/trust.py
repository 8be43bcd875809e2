"""Deciding who adds a deployment's noise. The nodes do, unless a trusted server is asked for by name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedvox.deploy.settings import TRUST_THE_SERVER, deployable
from fedvox.errors import FedvoxError, log
from fedvox.privacy.ledger import MAX_NODES
from fedvox.privacy.settings import PrivacySettings
from fedvox.recipe.loading import load_recipe, read_values
from fedvox.recipe.schema import NODES, Recipe
from fedvox.runs.folder import RunFolder

_PLACE = "privacy.noise_at"


def recipe_for_nodes(source: str | Path, changes: Mapping[str, Any], nodes: int, stored: Path) -> Recipe:
    """The recipe with the place of its noise settled, and with `nodes` as privacy.nodes.

    `stored` is where the recipe of an earlier deployment in the same folder would be. Its setting is kept.
    """
    # The number of colluders is checked against privacy.nodes.
    recipe = load_recipe(source, {**changes, "privacy.nodes": MAX_NODES})
    deployable(recipe)
    place = _asked_for(recipe, source, changes) or _kept(stored) or "nodes"
    if place == "server" or not recipe.privacy.noisy:
        return load_recipe(source, {**changes, "privacy.nodes": None})
    if obstacle := _obstacle(recipe.privacy, nodes):
        raise FedvoxError(f"The nodes add the noise, {obstacle}, or {TRUST_THE_SERVER}.")
    return load_recipe(source, {**changes, "privacy.nodes": nodes, _PLACE: place})


def _asked_for(recipe: Recipe, source: str | Path, changes: Mapping[str, Any]) -> str | None:
    named, path = "noise_at" in recipe.privacy.model_fields_set, Path(source).expanduser()
    if _PLACE not in changes and path.is_file():
        # A simulated run's recipe.yaml may list every setting, and so asks for nothing by name.
        simulated = RunFolder(path.parent).recipe == path and RunFolder(path.parent).privacy.exists()
        named = read_values(path).get("data.train") == NODES or (named and not simulated)
    return recipe.privacy.noise_at if named else None


def _kept(stored: Path) -> str | None:
    if not stored.is_file() or not (earlier := load_recipe(stored)).deployed or not earlier.privacy.noisy:
        return None
    if (place := earlier.privacy.noise_at) == "server":
        log.warning(f"{stored} trusts the server, and that is kept. Add {_PLACE}=nodes to change it.")
    return place


def _obstacle(privacy: PrivacySettings, nodes: int) -> str | None:
    """Why masked sums cannot serve this run, and the cure."""
    if not privacy.colluders < nodes <= MAX_NODES:
        return (
            f"and with privacy.colluders={privacy.colluders} that takes from {privacy.colluders + 1} to "
            f"{MAX_NODES} of them, not {nodes}. Change --nodes"
        )
    if privacy.bands != 1:
        return "and cannot correlate it over rounds, because attempts may be repeated. Set privacy.bands=1"
    if privacy.noise_seed is not None:
        return "and refuse privacy.noise_seed, which would make it public. Set that to null"
    if privacy.noise_layers:
        return "to every layer. Set privacy.noise_layers=null"
    return None
