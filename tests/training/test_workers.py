"""Real worker processes, started by fedvox and by torchrun."""

import json
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import torch
from torch import distributed

import fedvox
from fedvox import FedvoxError
from fedvox.federated.weights import keyed_rng
from fedvox.federated.workers import Workers
from fedvox.training.processes.group import fresh_store
from tests.builders import CENTRAL, SCAFFOLD, read_rows, small_manifest, tiny_recipe, write_rows
from tests.running import await_line, started, train_until, weights

pytestmark = pytest.mark.slow

# Plain SGD, because LAMB would blow a rounding error in a gradient near zero up to a whole step.
SGD = {"server.optimizer": "sgd", "server.momentum": 0, "server.lr": 1}
REPEATABLE = {"privacy.noise_seed": 1}


@pytest.mark.parametrize(
    "kind",
    [
        REPEATABLE,
        SCAFFOLD | SGD,
        CENTRAL | SGD | {"server.lr": 0.1, "model.layer_drop": 0.5, "cohort": 3},
        CENTRAL | SGD | {"server.lr": 0.1, "model.layer_drop": 0.5, "cohort": 1},
    ],
    ids=["private", "scaffold", "central", "central, fewer batches than workers"],
)
def test_two_workers_take_over_from_one_and_give_the_same_model(tmp_path, kind):
    recipe, two = tiny_recipe(tmp_path, **kind, rounds=6), tmp_path / "two workers? é"
    alone = fedvox.train(recipe, out=tmp_path / "one")
    train_until(2, recipe, out=two)
    shared = fedvox.train(recipe, {"workers": 2}, out=two)
    torch.testing.assert_close(weights(two), weights(alone.path), rtol=0, atol=1e-5)
    assert shared.privacy == alone.privacy
    assert shared.evaluation == alone.evaluation  # Each worker has transcribed half of it.
    assert [row["cer"] for row in shared.metrics] == pytest.approx([row["cer"] for row in alone.metrics])


@pytest.mark.parametrize("workers", [1, 2])
def test_the_noise_has_the_accounted_deviation(tmp_path, workers):
    recipe = tiny_recipe(tmp_path, **SGD, **{"rounds": 1, "data.dev": None})
    seed = fedvox.train(recipe, out=tmp_path / "seed").path
    run = fedvox.train(recipe, {"init": seed, "workers": workers, "rounds": 4}, out=tmp_path / "run")
    stated = run.privacy
    # The deltas have a norm of C in over 20,000 coordinates, so the change is nearly all noise.
    accounted = stated["noise_multiplier"] * stated["clip"] / stated["cohort"] * stated["rounds"] ** 0.5
    assert (weights(run.path) - weights(seed)).std().item() == pytest.approx(accounted, rel=0.03)


def test_more_workers_than_users_need_one_all_reduce_a_round(tmp_path, monkeypatch):
    lone = {"data.train": small_manifest(tmp_path / "lone.jsonl", speakers=1), "cohort": 1}
    recipe = tiny_recipe(tmp_path, **REPEATABLE, **lone, **{"data.dev": None})
    calls, by_round, all_reduce = [], [], distributed.all_reduce
    monkeypatch.setattr(distributed, "all_reduce", lambda tensor: calls.append(all_reduce(tensor)))
    fedvox.train(recipe, {"workers": 2}, out=tmp_path / "two", progress=lambda _: by_round.append(len(calls)))
    assert [count - by_round[0] for count in by_round] == [0, 1, 2, 3, 4]
    assert weights(tmp_path / "two").equal(weights(fedvox.train(recipe, out=tmp_path / "one").path))


def test_another_workers_error_reaches_the_user(tmp_path):
    recipe = tiny_recipe(tmp_path, **CENTRAL, **{"workers": 2, "client.batch_seconds": 0.01})
    (tmp_path / "broken.wav").write_bytes(b"not audio")
    rows = read_rows(tmp_path / "train.jsonl")
    second_batch = keyed_rng(0, "epoch", 0).permutation(len(rows))[1]  # which the second worker trains
    rows[second_batch]["audio_filepath"] = "broken.wav"
    write_rows(tmp_path / "train.jsonl", rows)
    with pytest.raises(FedvoxError, match=r"broken\.wav"):
        fedvox.train(recipe, out=tmp_path / "run")


def test_each_attempt_meets_in_a_part_of_the_store_of_its_own():
    store = distributed.HashStore()
    for _ in range(3):
        with ThreadPoolExecutor(
            3
        ) as threads:  # The leader comes last, so the others first read a stale name.
            parts = list(threads.map(lambda rank: fresh_store(store, Workers(rank, 3)), [2, 1, 0]))
        assert not any(part.check(["address"]) for part in parts)
        parts[0].set("address", "here")
        assert all(part.check(["address"]) for part in parts)


@pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")
def test_two_torchrun_nodes_survive_the_death_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    recipe, out = tiny_recipe(tmp_path, **REPEATABLE, **SGD, rounds=20), tmp_path / "run"

    def job(stack):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
        torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
        arguments = ["-m", "fedvox", "train", recipe, "--out", out]
        return [
            stack.enter_context(started(f"--node-rank={rank}", *arguments, program=torchrun))
            for rank in (0, 1)
        ]

    with ExitStack() as stack:
        first, second = job(stack)
        await_line(first, "round 2/")
        (worker,) = children(second.pid)
        for pid in (worker, second.pid):
            os.kill(pid, signal.SIGKILL)
        await_line(first, "A worker process has died")
        assert first.wait() != 0
    assert not json.loads((out / "privacy.json").read_text())["finished"]
    with ExitStack() as stack:
        first, second = job(stack)
        await_line(first, "Resuming")
        assert [first.wait(), second.wait()] == [0, 0]
    alone = fedvox.train(recipe, out=tmp_path / "alone")
    torch.testing.assert_close(weights(out), weights(alone.path), rtol=0, atol=1e-5)
    assert json.loads((out / "privacy.json").read_text()) == alone.privacy
    assert [row["round"] for row in read_rows(out / "metrics.jsonl")] == list(range(0, 21, 2))


def children(parent):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(path.read_text().rpartition(")")[2].split()[1]) == parent:
                found.append(int(path.parent.name))
    return found
