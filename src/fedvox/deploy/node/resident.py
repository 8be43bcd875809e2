"""A node that stays up. It loads its model and data once, and runs only its operator's own code."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import torch

from fedvox.deploy.node.local import Node, NodeError, report_as
from fedvox.deploy.node.masked import MaskedNode
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.protocol import RoundRequest, Status
from fedvox.errors import FedvoxError, log
from fedvox.models.core.hardware import choose_device
from fedvox.recipe.loading import load_recipe
from fedvox.training.setup.machine import using_device

Answer = Callable[[RoundRequest, bytes | None], tuple[Status, bytes]]


@contextmanager
def resident_node(folder: Path, manifest: Path, home: NodeState) -> Iterator[Answer]:
    """Check this node's own data, and yield the function that answers the server. That never raises.

    `folder` is a copy of a deployment's node/.
    """
    if not (folder / "recipe.yaml").is_file():
        raise FedvoxError(
            f"{folder} has no recipe.yaml. Run `fedvox deploy` again, and copy its folder node/."
        )
    recipe = load_recipe(folder / "recipe.yaml")
    masked = recipe.privacy.noise_at == "nodes"
    if home.has_pin() and not masked:
        raise FedvoxError(
            f"{home.path} has pinned terms, and this recipe would send the server sums without noise. If you "
            "trust that server, name another --home."
        )
    with ExitStack() as stack:
        if masked:
            home.pin()  # A missing one is found before the model is loaded.
            stack.enter_context(home.locked())
            # The server chooses the weights. Subnormal ones would slow a CPU enough to miss the deadline.
            # PyTorch's threads inherit this setting, so it comes before the model's first operation.
            torch.set_flush_denormal(True)
            stack.callback(torch.set_flush_denormal, False)
        stack.enter_context(using_device(choose_device(recipe.device), torch.get_num_threads()))
        seed, teacher = (folder / name if (folder / name).is_dir() else None for name in ("seed", "teacher"))
        node = stack.enter_context(closing(Node(recipe, manifest, home.path / "labels", seed, teacher)))
        masking = MaskedNode(node, home) if masked else None
        log.info(
            f"Checking the {len(node.manifest.speakers):,} speakers of {manifest}, and filling the cache."
        )
        try:
            node.check()
        except NodeError as error:
            if error.status != Status.SPEAKER:  # One speaker must not keep a run from starting.
                raise
            log.warning(error)
        if masking:
            masking.check_deadline()

        def answer(request: RoundRequest, weights: bytes | None) -> tuple[Status, bytes]:
            if weights:
                log.info(f"Training in round {request.round + 1}.")
            try:
                with report_as(Status.MODEL):
                    return (masking or node).answer(request, weights)
            except NodeError as error:
                log.error(f"This node refuses a message: {error}")
                return error.status, b""

        yield answer
