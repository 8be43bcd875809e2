"""Real processes, killed in each way that a job dies."""

import os
import random
import resource
import signal
import sys
from contextlib import contextmanager

import pytest

import fedvox
from benchmarks import kills
from fedvox import FedvoxError
from fedvox.runs.checkpoint import load_checkpoint
from fedvox.runs.folder import RunFolder
from tests.builders import CENTRAL, tiny_recipe
from tests.running import await_line, contents, public, started, train_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc"),
]

ENDLESS = {"rounds": 5000, "workers": 2}  # far more than any test waits for


def assert_resumes(recipe, out):
    reached = load_checkpoint(RunFolder(out)).state.round
    assert reached >= 2
    train_until(reached + 2, recipe, {"workers": 1}, out=out)
    spec, state, _ = load_checkpoint(RunFolder(out))
    assert [row["round"] for row in state.scores.metrics] == list(range(0, reached + 3, 2))
    assert state.spent.ledger.rounds == (state.round if spec.plan else 0)


@pytest.mark.parametrize("name", ["private, 1 worker", "central, 1 worker"])
def test_random_kills_lose_nothing(tmp_path, name):
    recipe = kills.write_recipe(tmp_path, kills.RUNS[name], rounds=15)
    kills.survive(recipe, 2, random.Random(0), longest=0.05)  # which asserts after each kill


@pytest.mark.parametrize(
    ("number", "status", "kind"),
    [(signal.SIGINT, 130, {}), (signal.SIGTERM, 143, CENTRAL), (signal.SIGKILL, -9, {})],
    ids=["ctrl-c", "term", "kill"],
)
def test_a_signal_ends_every_worker_and_frees_the_folder(tmp_path, number, status, kind):
    recipe, out = tiny_recipe(tmp_path, **kind, **ENDLESS), tmp_path / "run"

    def as_in_a_terminal():  # A shell's background jobs, tests among them, ignore Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with started("train", recipe, "--out", out, preexec_fn=as_in_a_terminal) as process:
        await_line(process, "round 2/")
        assert len(kills.survivors(process.pid, patience=0)) == 2
        with pytest.raises(FedvoxError, match="Another process is training"):
            fedvox.train(recipe, out=out)
        os.killpg(process.pid, number)
        assert process.wait() == status
        assert not kills.survivors(process.pid)
        assert "Traceback" not in process.stderr.read()
    assert number == signal.SIGKILL or not [*out.rglob(".*"), *out.rglob("rendezvous")]
    assert_resumes(recipe, out)


def test_a_dead_worker_ends_the_run_with_a_message(tmp_path):
    recipe, out = tiny_recipe(tmp_path, **ENDLESS), tmp_path / "run"
    with started("train", recipe, "--out", out) as process:
        await_line(process, "round 2/")
        (worker,) = set(kills.survivors(process.pid, patience=0)) - {process.pid}
        os.kill(worker, signal.SIGKILL)
        said = process.stderr.read()
        assert process.wait() == 1
    assert "A worker process has died. Run the same command again" in said
    assert "Traceback" not in said
    assert_resumes(recipe, out)


@contextmanager
def files_limited_to(size):
    """The kernel refuses to write past `size` bytes, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(("stopped_at", "size", "file"), [(None, 10, "key"), (2, 50_000, "checkpoint")])
def test_a_full_disk_is_named_and_loses_nothing(tmp_path, stopped_at, size, file):
    recipe = tiny_recipe(tmp_path, **{"privacy.noise_seed": 1, "cache.gigabytes": 0})
    out = tmp_path / "run"
    fedvox.train(recipe, out=tmp_path / "whole")
    if stopped_at:
        train_until(stopped_at, recipe, out=out)
    before = contents(out)
    with pytest.raises(FedvoxError, match=f"no room .*{file}.* Free some space"), files_limited_to(size):
        fedvox.train(recipe, out=out)
    assert contents(out) == before
    fedvox.train(recipe, out=out)
    assert public(out) == public(tmp_path / "whole")


def test_what_a_kill_inside_a_write_leaves_is_removed(tmp_path):
    recipe, out = tiny_recipe(tmp_path, **{"cache.gigabytes": 0}), tmp_path / "run"
    train_until(2, recipe, out=out)
    # Unless it is ignored, as Python ignores it, SIGXFSZ kills the process in the middle of the write.
    script = (
        "import fedvox.api.training, signal, sys; from resource import *; setrlimit(RLIMIT_CORE, (0, 0));"
        "setrlimit(RLIMIT_FSIZE, (50_000, 50_000)); signal.signal(signal.SIGXFSZ, signal.SIG_DFL);"
        "fedvox.train(sys.argv[1], out=sys.argv[2])"
    )
    with started(recipe, out, program=[sys.executable, "-B", "-c", script]) as process:
        assert process.wait() == -signal.SIGXFSZ
    assert list(out.rglob(".*"))
    fedvox.train(recipe, out=out)
    assert not list(out.rglob(".*"))
