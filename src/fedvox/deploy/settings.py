"""What a recipe must be like to run across machines."""

from fedvox.errors import FedvoxError
from fedvox.recipe.schema import NODES, Recipe

STEP_LIMIT = 100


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
