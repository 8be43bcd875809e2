"""Stopping runs, starting real processes and comparing run folders."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest
import torch
from safetensors.torch import load_file

import fedvox
from benchmarks.kills import survivors
from tests.command import FEDVOX


class Stop(Exception):
    pass


def stop_at(round_number):
    def progress(progress):
        if progress.round == round_number:
            raise Stop

    return progress


def train_until(round_number, recipe, overrides=None, *, out):
    with pytest.raises(Stop):
        fedvox.train(recipe, overrides, out=out, progress=stop_at(round_number))


def weights(run):
    tensors = load_file(run / "model" / "model.safetensors")
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


def contents(run):
    """Every file's bytes, by its path within the run."""
    return {str(path.relative_to(run)): path.read_bytes() for path in run.rglob("*") if path.is_file()}


def public(run):
    """The files that may be published, less the folder's name in the report's title."""
    files = {name: content for name, content in contents(run).items() if not name.startswith("private/")}
    return {name: content.replace(f"run “{run.name}”".encode(), b"run") for name, content in files.items()}


@contextmanager
def started(*arguments, program=FEDVOX, **options):
    """A process in a session of its own. A test that hangs is failed, and its processes are ended."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [*program, *map(str, arguments)]
    process = subprocess.Popen(
        command, text=True, env=environment, start_new_session=True, **pipes, **options
    )
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"{command} hangs"))
    signal.alarm(300)
    try:
        yield process
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
        process.terminate()  # torchrun passes this on to its workers, which are in other sessions.
        with suppress(subprocess.TimeoutExpired):
            process.wait(40)
        for pid in survivors(process.pid, patience=0):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()
        process.stderr.close()


def await_line(process, text):
    said = []
    for line in process.stderr:
        said.append(line)
        if text in line:
            return
    pytest.fail(f"the process ended without saying {text!r}: {''.join(said)}")
