"""Bringing a run's workers together: started here, or by torchrun."""

import json
import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed

from fedvox.errors import FedvoxError
from fedvox.federated.workers import WorkerLostError, Workers
from fedvox.files import OWNER_ONLY
from fedvox.runs.folder import RunFolder
from fedvox.runs.machine import choose_device, working
from fedvox.runs.recipe import Recipe
from fedvox.runs.trainer import Trainer

READY = "ready"
JOIN_TIMEOUT = timedelta(seconds=60)
# Only a frozen worker or a silent network is waited for so long. A dead one closes its connections.
ROUND_TIMEOUT = timedelta(hours=2)


def torchrun_workers(recipe: Recipe) -> Workers | None:
    """This process's place among torchrun's, or None if torchrun did not start it."""
    if not distributed.is_torchelastic_launched():
        return None
    device = choose_device(recipe.device, int(os.environ["LOCAL_RANK"]))
    return Workers(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), device)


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
        raise FedvoxError(f"The workers could not connect ({error}). Run the same command again.") from None
    try:
        distributed.distributed_c10d._set_pg_timeout(ROUND_TIMEOUT)
        yield
    except RuntimeError as error:
        # DistributedDataParallel's own reductions report a lost peer as a plain RuntimeError.
        if isinstance(error, distributed.DistError) or "gloo" in str(error):
            raise WorkerLostError from error
        raise
    finally:
        distributed.destroy_process_group()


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
def local_workers(
    recipe: Recipe, folder: RunFolder, count: int, kind: Callable[..., Trainer] | None = None
) -> Iterator[Callable[[], Workers]]:
    """Start the other workers, which load while this one prepares the run. Yields the call that joins them.

    They are processes of `fedvox.runs.worker`, not copies of this one, so the caller's script needs no
    `__main__` guard. Each ends when its standard input closes, so none outlives even a `kill -9`.
    """
    workers = Workers(0, count, choose_device(recipe.device))
    threads = max(1, torch.get_num_threads() // count)
    rendezvous = folder.private.absolute() / "rendezvous"
    rendezvous.unlink(missing_ok=True)
    rendezvous.touch(OWNER_ONLY)
    orders = {
        "recipe": recipe.model_dump(),
        "folder": str(folder.path),
        "count": count,
        "threads": threads,
        "rendezvous": str(rendezvous),
        "kind": f"{kind.__module__}:{kind.__qualname__}" if kind and count > 1 else None,
    }
    processes: list[subprocess.Popen[str]] = []

    def join() -> Workers:
        for process in processes:
            if (said := _listen(process)) != READY:
                raise FedvoxError(said) if said else WorkerLostError
        for process in processes:
            _tell(process, READY)
        group.enter_context(joined(workers, rendezvous))
        if workers.device.type == "cuda":
            group.enter_context(watched(processes))
        return workers

    with ExitStack() as stack:
        stack.callback(rendezvous.unlink, missing_ok=True)
        stack.enter_context(working(workers.device, threads))
        for rank in range(1, count):
            processes.append(stack.enter_context(_started()))
            _tell(processes[-1], orders | {"rank": rank})
        try:
            with ExitStack() as group:  # Inside the `try`, because leaving it may report a lost worker.
                try:
                    yield join
                except BaseException:
                    # Leaving the group waits for reductions in flight, which only a dead peer is sure to end.
                    for process in processes:
                        process.kill()
                    raise
        except WorkerLostError as lost:
            reasons = [said for process in processes if (said := _listen(process)) not in ("", READY)]
            raise (FedvoxError(reasons[0]) if reasons else lost) from None


@contextmanager
def watched(processes: list[subprocess.Popen[str]], grace: float = 30) -> Iterator[None]:
    """End this process if it is still here `grace` seconds after a worker has ended.

    NCCL may not notice a dead peer on the same machine, and no exception can reach a thread that waits for
    a GPU. Leaving abruptly is safe, as `kill -9` is.
    """
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            ended = [process for process in processes if process.poll() is not None]
            if ended and not done.wait(grace):
                print(f"Error: {_listen(ended[0]) or WorkerLostError()}", file=sys.stderr, flush=True)
                os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextmanager
def _started() -> Iterator[subprocess.Popen[str]]:
    # The caller's import path, so that a plug-in beside their script is found. A process group of its own,
    # so that Ctrl-C reaches only the leader.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-P", "-m", "fedvox.runs.worker"]
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment, process_group=0)
    try:
        yield process
    finally:
        process.kill()
        with suppress(BrokenPipeError):
            process.communicate()


def _tell(process: subprocess.Popen[str], message: object) -> None:
    assert process.stdin
    try:
        print(json.dumps(message), file=process.stdin, flush=True)
    except BrokenPipeError:
        raise WorkerLostError from None


def _listen(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return json.loads(process.stdout.readline() or '""')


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
