"""The other workers of a run on one machine, as children of the leading worker."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from fedvox.errors import FedvoxError, log
from fedvox.federated.workers import WorkerLostError, Workers
from fedvox.files import OWNER_ONLY
from fedvox.training.processes.child import Child
from fedvox.training.processes.group import joined, reporting_lost_workers


@contextmanager
def started_followers(
    kind: type, arguments: Mapping[str, Any], workers: Workers, rendezvous: Path
) -> Iterator[Callable[[], None]]:
    """Start the followers, which load while the leader prepares the run. Yields the call that joins them.

    Each is a `kind` that is told to `load(rank, **arguments)`, and then to `train(rendezvous)`.
    """
    children: list[Child] = []

    def join() -> None:
        for child in children:
            if (outcome := child.outcome()).error is not None:
                raise WorkerLostError if outcome.died else FedvoxError(outcome.traceback or outcome.error)
        for child in children:
            child.call("train", rendezvous=str(rendezvous))
        group.enter_context(joined(workers, rendezvous))
        if workers.device.type == "cuda":
            group.enter_context(exit_if_follower_dies(children))

    with ExitStack() as stack:
        rendezvous.unlink(missing_ok=True)
        rendezvous.touch(OWNER_ONLY)
        stack.callback(rendezvous.unlink, missing_ok=True)
        for rank in range(1, workers.count):
            children.append(stack.enter_context(closing(Child(kind))))
            children[-1].call("load", rank=rank, **arguments)
        with ExitStack() as group:
            try:
                with reporting_lost_workers():
                    yield join
            except BaseException as error:
                # Leaving the group waits for reductions in flight, which only a dead peer is sure to end.
                for child in children:
                    child.kill()
                if isinstance(error, WorkerLostError):  # Find the cause now, in case leaving hangs.
                    raise _first_error(children) from None
                raise


@contextmanager
def exit_if_follower_dies(children: Sequence[Child], grace: float = 30) -> Iterator[None]:
    """End this process if it is still here `grace` seconds after a follower has ended.

    NCCL may not notice a dead peer on the same machine, and no exception can reach a thread that waits for
    a GPU. Leaving abruptly is safe, as `kill -9` is.
    """
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            ended = [child for child in children if child.ended]
            if ended and not done.wait(grace):
                print(f"Error: {_first_error(ended)}", file=sys.stderr, flush=True)
                os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _first_error(ended: Sequence[Child]) -> FedvoxError:
    """Why a worker was lost, if it could say. The others only report that it was."""
    lost = WorkerLostError()
    for outcome in (child.outcome() for child in ended):
        if outcome.traceback:
            log.error(outcome.traceback)
        elif not outcome.died and outcome.error not in (None, str(lost)):
            return FedvoxError(outcome.error)
    return lost
