"""Joining a run's workers in a process group of torch.distributed, on one machine or under torchrun."""

import os
import secrets
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from torch import distributed

from fedvox.errors import FedvoxError
from fedvox.federated.workers import WorkerLostError, Workers
from fedvox.files import disk_full, is_disk_full

JOIN_TIMEOUT = timedelta(seconds=60)
# Only a frozen worker or a silent network is waited for so long. A dead one closes its connections.
ROUND_TIMEOUT = timedelta(hours=2)


def torchrun_place() -> tuple[int, int, int] | None:
    """This process's rank, its rank on its machine and the number of workers; None unless under torchrun."""
    if not distributed.is_torchelastic_launched():
        return None
    return int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"]), int(os.environ["WORLD_SIZE"])


@contextmanager
def joined(workers: Workers, rendezvous: Path | None = None) -> Iterator[None]:
    """The process group: through a file for workers on this machine, otherwise through torchrun's store."""
    if workers.count == 1:
        yield
        return
    backend = "nccl" if workers.device.type == "cuda" else "gloo"
    try:
        if rendezvous:
            # Not a file:// address, which PyTorch misreads if the path has a space or a question mark.
            store: distributed.Store = distributed.FileStore(str(rendezvous), workers.count)
            with _on_loopback(backend):
                distributed.init_process_group(
                    backend, None, JOIN_TIMEOUT, workers.count, workers.rank, store
                )
                workers.meet()  # NCCL opens its sockets only at the first reduction.
        else:
            store, _, _ = next(distributed.rendezvous("env://", timeout=ROUND_TIMEOUT))
            store = fresh_store(distributed.PrefixStore("fedvox", store), workers)
            distributed.init_process_group(backend, None, ROUND_TIMEOUT, workers.count, workers.rank, store)
    except RuntimeError as error:
        if is_disk_full(error):
            raise disk_full(rendezvous) from None
        raise FedvoxError(f"The workers could not connect ({error}). Run the same command again.") from None
    try:
        # PyTorch 2.14 made the function public, and warns of its old name.
        (getattr(distributed, "set_timeout", None) or distributed.distributed_c10d._set_pg_timeout)(
            ROUND_TIMEOUT
        )
        with reporting_lost_workers():
            yield
    except BaseException as error:
        leave_after_failure(backend, error)
        raise
    distributed.destroy_process_group()


def leave_after_failure(backend: str, error: BaseException, grace: float = 30) -> None:
    """Leave the process group, or report `error` and end the process if that takes over `grace` seconds.

    NCCL's orderly shutdown waits for all workers, so it is aborted instead, and even that can hang. Ending
    abruptly is safe, as `kill -9` is.
    """

    def give_up() -> None:
        if isinstance(error, FedvoxError):
            print(f"Error: {error}", file=sys.stderr)
        else:
            traceback.print_exception(error)
        sys.stderr.flush()
        os._exit(1)

    watchdog = threading.Timer(grace, give_up)
    watchdog.start()
    try:
        with suppress(RuntimeError):  # It would take the place of `error`.
            if backend == "nccl":
                distributed.distributed_c10d._abort_process_group()
            else:
                distributed.destroy_process_group()
    finally:
        watchdog.cancel()


@contextmanager
def reporting_lost_workers() -> Iterator[None]:
    """Raise WorkerLostError for a lost peer, which DistributedDataParallel reports as a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, distributed.DistError) or "gloo" in str(error):
            raise WorkerLostError from error
        raise


def fresh_store(store: distributed.Store, workers: Workers) -> distributed.Store:
    """A part of torchrun's store that no earlier attempt has written to.

    The store outlives a restart, and the dead workers' addresses with it. Nodes count their restarts
    separately, so that count cannot name an attempt. Instead the leader makes up a name, and each worker
    accepts it only as the answer to a question that it has made up itself.
    """
    name = secrets.token_hex(8)
    if workers.leads:
        store.set("attempt", name)
        for rank in range(1, workers.count):
            store.set(store.get(f"{name}/asks/{rank}").decode(), name)
        return distributed.PrefixStore(name, store)
    while not store.check([name]):
        store.set(f"{store.get('attempt').decode()}/asks/{workers.rank}", name)
        time.sleep(0.05)
    return distributed.PrefixStore(store.get(name).decode(), store)


@contextmanager
def _on_loopback(backend: str) -> Iterator[None]:
    """Workers on one machine exchange sums before noise, so their sockets stay off the network."""
    name = f"{backend.upper()}_SOCKET_IFNAME"
    before = os.environ.get(name)
    os.environ[name] = before or ("lo0" if sys.platform == "darwin" else "lo")
    try:
        yield
    finally:
        if not before:
            del os.environ[name]
