"""What a recipe must be like to run across machines, and what else a deployed run is told."""

from dataclasses import dataclass
from typing import Any

from fedvox.errors import FedvoxError
from fedvox.privacy.plan import plan_of
from fedvox.recipe.loading import FIELDS, flatten
from fedvox.recipe.schema import NODES, Recipe

STEP_LIMIT = 100
TRUST_THE_SERVER = "trust the server with each node's sum before noise: add privacy.noise_at=server"
_OF_NODES = ("seed", "cohort", "model", "augment", "client", "privacy")
# An accepted policy names these only where they are not at their defaults, so that adding one to the
# recipe's schema changes no stored fingerprint.
_NAMED_IF_USED = (
    "augment.merge_padding",
    "augment.packing",
    "data.held_out",
    "model.generalised_cross_entropy",
    "privacy.population_noise",
    "privacy.unit",
)


@dataclass(frozen=True)
class RunOptions:
    nodes: int  # that a new run waits for
    timeout: float | None = None  # seconds. `deploy` fills it in.
    node_speakers: int | None = None  # the most speakers on one node, for a trusted server
    # Where the nodes add the noise, these three are part of their policy.
    fewest_nodes: int | None = None
    deadline: float | None = None
    most_speakers: int | None = None  # by default the population
    synthetic: bool = False  # whether the nodes' speech is, as it may be in a try-out
    total_epsilon: float | None = None  # over its people's other runs too. Only a try-out knows them.


def nodes_add_noise(recipe: Recipe) -> bool:
    """What the recipe's plan says. The recipe must have its population."""
    return plan_of(recipe.privacy.spend(recipe.cohort, recipe.rounds)).noise_at == "nodes"


def node_settings(recipe: Recipe) -> dict[str, Any]:
    """The settings that decide what a node computes, by dotted key."""
    settings = flatten(recipe.model_dump(mode="json", include=set(_OF_NODES)), "The recipe")
    del settings["privacy.spent"]  # Each site chooses its own.
    settings["data.held_out"] = recipe.data.held_out
    for key in _NAMED_IF_USED:
        if settings[key] == FIELDS[key].default:
            del settings[key]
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
    client = recipe.client
    if not client.steps and not client.step_limit:
        client = client.model_copy(update={"step_limit": STEP_LIMIT})
    data = recipe.data.model_copy(update={"train": NODES})
    changes = {"data": data, "client": client, "workers": 1, "checkpoint_seconds": 0.0, "tensorboard": False}
    return recipe.model_copy(update=changes)
