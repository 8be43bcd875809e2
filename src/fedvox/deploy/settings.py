"""What a recipe must be like to run across machines, and what else a deployed run is told."""

from dataclasses import dataclass
from typing import Any

from fedvox.errors import FedvoxError
from fedvox.recipe.loading import flatten
from fedvox.recipe.schema import NODES, Recipe

STEP_LIMIT = 100
_OF_NODES = ("seed", "cohort", "model", "augment", "client", "privacy")


@dataclass(frozen=True)
class RunOptions:
    nodes: int  # that a new run waits for
    timeout: float  # seconds
    node_speakers: int | None = None  # the most speakers on one node; by default the population
    fewest_nodes: int | None = None  # in an attempt, where the nodes add the noise
    deadline: float | None = None  # seconds after which they reply
    synthetic: bool = False  # whether the nodes' speech is, as it may be in a try-out


def node_settings(recipe: Recipe) -> dict[str, Any]:
    """The settings that decide what a node computes, by dotted key."""
    settings = flatten(recipe.model_dump(mode="json", include=set(_OF_NODES)), "The recipe")
    for key in ("population_noise", "spent", "unit"):  # They change no sum, and stored terms lack them.
        del settings[f"privacy.{key}"]
    if not recipe.augment.packing:  # Terms that nodes have pinned name it only where it is in use.
        del settings["augment.packing"]
    return settings | ({"data.min_confidence": recipe.data.min_confidence} if recipe.data.teacher else {})


def deployable(recipe: Recipe) -> Recipe:
    """The recipe as a server runs it: without recordings, with capped work, and saved after every round."""
    if recipe.mode == "central":
        raise FedvoxError(
            "A central run pools its data, so it cannot be deployed. Choose a federated recipe."
        )
    if recipe.client.scaffold:
        raise FedvoxError(
            "SCAFFOLD cannot be deployed: it sends more than the sum. Set client.scaffold=false."
        )
    if recipe.privacy.sampling != "poisson":
        raise FedvoxError(
            "Each node draws its own speakers, so a cohort has no fixed size. Set privacy.sampling=poisson."
        )
    if recipe.privacy.noise_at == "nodes" and recipe.privacy.noise_seed is not None:
        raise FedvoxError(
            "Nodes that add the noise refuse privacy.noise_seed. Set it to null, or simulate the run."
        )
    client = recipe.client
    if not client.steps and not client.step_limit:
        client = client.model_copy(update={"step_limit": STEP_LIMIT})
    data = recipe.data.model_copy(update={"train": NODES})
    changes = {"data": data, "client": client, "workers": 1, "checkpoint_seconds": 0.0, "tensorboard": False}
    return recipe.model_copy(update=changes)
