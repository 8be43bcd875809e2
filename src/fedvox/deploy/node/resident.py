"""A node that stays up. It loads its model and data once, and runs only its operator's own code."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import torch

from fedvox.deploy.node.attempts import LATE
from fedvox.deploy.node.local import Node, NodeError, report_as
from fedvox.deploy.node.masked import MaskedNode, Silence
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.protocol import RoundRequest, Status
from fedvox.deploy.settings import nodes_add_noise
from fedvox.errors import FedvoxError, log
from fedvox.files import make_folder
from fedvox.models.core.hardware import choose_device
from fedvox.recipe.loading import load_recipe
from fedvox.recipe.schema import Recipe
from fedvox.training.setup.machine import using_device

Answer = Callable[[RoundRequest, bytes | None], tuple[Status, bytes]]


@contextmanager
def resident_node(bundle: Path, manifest: Path, state: NodeState, silence: Silence) -> Iterator[Answer]:
    """Check this node's own data, and yield the function that answers the server. That never raises.

    `bundle` is a copy of a deployment's node/.
    """
    recipe = _read_recipe(bundle, state)
    masked = nodes_add_noise(recipe)
    with ExitStack() as stack:
        if masked:
            state.accepted()  # A missing one is found before the model is loaded.
            stack.enter_context(state.locked())
            # The server chooses the weights, and subnormal ones would stretch every step on a CPU.
            # PyTorch's threads inherit this setting, so it comes before the model's first operation.
            torch.set_flush_denormal(True)
            stack.callback(torch.set_flush_denormal, False)
        make_folder(state.path, 0o700)
        stack.enter_context(state.activity.running())
        state.activity.update(checked=False, connected=False, faulty=False, ends_at=None)
        if state.activity.read().get("recipe") != (digest := _digest(recipe)):  # The last run was another's.
            state.activity.update(recipe=digest, round=0, rounds=recipe.rounds, finished=False)
        stack.enter_context(using_device(choose_device(recipe.device), torch.get_num_threads()))
        seed, teacher = (bundle / name if (bundle / name).is_dir() else None for name in ("seed", "teacher"))
        node = stack.enter_context(closing(Node(recipe, manifest, state, seed, teacher)))
        masking = MaskedNode(node, state, silence) if masked else None
        if masking and not state.attempts().overruns:
            masking.check_budget()
        log.info(
            f"Checking the {len(node.manifest.speakers):,} speakers of {manifest}, and filling the cache."
        )
        try:
            node.check()
        except NodeError as error:
            if error.status != Status.SPEAKER:  # One speaker must not keep a run from starting.
                raise
            log.warning(error)
        if masking and state.attempts().overruns:
            log.error(LATE)
        elif masking:
            masking.check_speed()
        state.activity.update(checked=True)
        yield _reporting((masking or node).answer, state, scores=bool(recipe.data.held_out))


def _read_recipe(bundle: Path, state: NodeState) -> Recipe:
    if not (bundle / "recipe.yaml").is_file():
        raise FedvoxError(
            f"{bundle} has no recipe.yaml. Run `fedvox deploy` again, and copy its folder node/."
        )
    recipe = load_recipe(bundle / "recipe.yaml")
    if not recipe.privacy.population:
        raise FedvoxError(f"{bundle / 'recipe.yaml'} has lost privacy.population. Copy node/ again.")
    if not nodes_add_noise(recipe):
        if state.has_accepted():
            raise FedvoxError(
                f"{state.path} has pinned terms, and this recipe would send the server sums without noise. "
                "If you trust that server, name another --home."
            )
        log.warning("This deployment trusts its server, which will see this node's sums without noise.")
    return recipe


def _digest(recipe: Recipe) -> str:
    return hashlib.sha256(recipe.model_dump_json().encode()).hexdigest()


def _reporting(answer: Answer, state: NodeState, scores: bool) -> Answer:
    """Turn errors into statuses, and keep the record that `fedvox node status` reads."""

    def reply(request: RoundRequest, weights: bytes | None) -> tuple[Status, bytes]:
        started, activity = time.monotonic(), state.activity
        if weights:
            log.info("Scoring the held-out speakers." if request.scoring else f"Round {request.round + 1}.")
            nodes = {"connected": request.connected, "ready": request.ready}
            activity.update(
                round=request.round, rounds=request.rounds, nodes=nodes, finished=False, faulty=False
            )
            if request.scoring:
                activity.expect_end(None)
        try:
            with report_as(Status.MODEL):
                status, payload = answer(request, weights)
        except NodeError as error:
            log.error(message := f"This node refuses a message: {error}")
            activity.fault(message)
            return error.status, b""
        if weights and status != Status.LATE:
            left = max(request.rounds - request.round - 1, 0)
            finished = request.scoring if scores else not left
            activity.update(round=request.rounds - left, finished=finished)
            activity.expect_end(left * (time.monotonic() - started))
        return status, payload

    return reply
