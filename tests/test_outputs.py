"""The rule for replacing files, over every command that writes."""

import inspect
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile
import typer

import fedvox
from fedvox.cli.main import app
from fedvox.outputs import Output
from tests.builders import small_manifest, tiny_recipe, without_text
from tests.running import contents, train_until

PLAN = {
    "epsilon": 8,
    "sigma": 0.01,
    "cohort": 100,
    "population": 1000,
    "rounds": 1,
    "delta": 1e-4,
    "cohorts": [100],
}
# By command: the file that it writes, and a call that writes it.
WRITERS = {
    "prepare": ("out/train.jsonl", lambda **more: fedvox.prepare("train.jsonl", "out", **more)),
    "split": ("out/a.jsonl", lambda **more: fedvox.split("train.jsonl", "out", parts={"a": 100}, **more)),
    "label": (
        "out/a.jsonl",
        lambda **more: fedvox.label("teacher", "blank.jsonl", out="out/a.jsonl", min_confidence=0, **more),
    ),
    "eval": ("out/a.jsonl", lambda **more: fedvox.evaluate("run", "dev.jsonl", out="out/a.jsonl", **more)),
    "transcribe": ("out/a.txt", lambda **more: fedvox.transcribe("run", "a.wav", out="out", **more)),
    "lm": ("out/a.arpa", lambda **more: fedvox.lm("text.txt", out="out/a.arpa", **more)),
    "export": (
        "out/model.safetensors",
        lambda **more: fedvox.export("teacher", out="out", language="en", **more),
    ),
    "report": ("out/a.html", lambda **more: fedvox.report("run", out="out/a.html", **more)),
    "plan": ("out/a.png", lambda **more: fedvox.plan(**PLAN, out="out/a.png", **more)),
}
AT_SERVER = {"privacy.noise_at": "server"}
# These keep many files in a folder that they take up again: one of those files, and a call.
FOLDER_WRITERS = {
    "train": ("out/recipe.yaml", lambda: fedvox.train("tiny.yaml", out="out")),
    "audit": ("out/audit.json", lambda: fedvox.audit("tiny.yaml", out="out")),
    "sweep": ("out/report.html", lambda: fedvox.sweep("tiny.yaml", {"seed": [1, 2]}, out="out")),
    "demo": ("out/seed/recipe.yaml", lambda: fedvox.demo("out", quick=True)),
    "deploy": ("out/server/nginx.conf", lambda: fedvox.deploy("tiny.yaml", out="out", nodes=2)),
    "tryout": ("out/report.html", lambda: fedvox.tryout("tiny.yaml", AT_SERVER, out="out")),
    "download": (
        "out/speech-commands/README.md",
        lambda: fedvox.download("speech-commands", "out", url="file:no-archive"),
    ),
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, teacher):
    folder = tmp_path_factory.mktemp("inputs")
    fedvox.train(tiny_recipe(folder, rounds=1), out=folder / "run")
    shutil.copytree(teacher, folder / "teacher")
    without_text(small_manifest(folder / "few.jsonl", speakers=1), folder / "blank.jsonl")
    soundfile.write(folder / "a.wav", np.zeros(8000), 16000)
    (folder / "text.txt").write_text("the cat sat\nthe dog sat down\n")
    return folder


@pytest.fixture
def here(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "here"))


def test_every_command_with_an_output_takes_overwrite():
    def commands(group):
        for command in group.commands.values():
            yield from commands(command) if hasattr(command, "commands") else [command]

    options = {
        each.name: {option.name for option in each.params} for each in commands(typer.main.get_command(app))
    }
    writers = {name for name in options if "out" in options[name]}
    assert writers == WRITERS.keys() | FOLDER_WRITERS.keys()
    for name in writers:
        assert "overwrite" in options[name] & inspect.signature(getattr(fedvox, name)).parameters.keys()


@pytest.mark.parametrize("command", WRITERS | FOLDER_WRITERS)
def test_no_command_replaces_a_persons_file(here, command, caplog):
    file, write = (WRITERS | FOLDER_WRITERS)[command]
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text("A person's work.\n")
    before = contents(Path())
    caplog.set_level("INFO", "fedvox")
    try:
        write()
        said = caplog.text
    except fedvox.FedvoxError as error:
        said = str(error)
    assert contents(Path()) == before and re.search("--overwrite|holds other files|is already there", said)


@pytest.mark.parametrize("command", WRITERS)
def test_its_own_output_is_replaced_always_and_a_corrected_one_only_with_overwrite(here, command):
    file, write = Path(WRITERS[command][0]), WRITERS[command][1]
    write()
    with file.open("a") as edited:
        edited.write("\nA person's work.\n")
    before = contents(Path())
    with pytest.raises(fedvox.FedvoxError, match="--overwrite"):
        write()
    assert contents(Path()) == before
    write(overwrite=True)
    assert b"person's work" not in file.read_bytes()
    write()
    assert not list(Path().rglob(".*"))


@pytest.mark.parametrize("name", ["server/nginx.conf", "app/recipe.yaml", "node/seed/README.md"])
def test_an_edited_deployment_is_left_whole_without_overwrite(here, name):
    deploy = partial(fedvox.deploy, "tiny.yaml", {"init": "run"}, out="out")
    deploy(nodes=2)
    with Path("out", name).open("a") as edited:
        edited.write("# A person's work.\n")
    before = contents(Path())
    with pytest.raises(fedvox.FedvoxError, match="--overwrite"):
        deploy(nodes=3)
    assert contents(Path()) == before
    deploy(nodes=3, overwrite=True)
    assert "person's work" not in Path("out", name).read_text()


@pytest.mark.parametrize(
    "write",
    [
        lambda: fedvox.prepare("train.jsonl", ".", overwrite=True),
        lambda: fedvox.split("train.jsonl", ".", parts={"train": 50}, overwrite=True),
        lambda: fedvox.label("teacher", "blank.jsonl", out="blank.jsonl", overwrite=True),
        lambda: fedvox.evaluate("run", "dev.jsonl", out="dev.jsonl", overwrite=True),
        lambda: fedvox.evaluate("run", "dev.jsonl", out="run/metrics.jsonl", overwrite=True),
        lambda: fedvox.transcribe("run", "run/text.wav", out=".", boost="text.txt", overwrite=True),
        lambda: fedvox.lm("text.txt", out="link.txt", overwrite=True),
        lambda: fedvox.export("teacher", out="teacher", overwrite=True),
        lambda: fedvox.report("run", out="run/report.html", overwrite=True),
        lambda: fedvox.train("tiny.yaml", {"init": "run"}, out="run", overwrite=True),
        lambda: fedvox.tryout("tiny.yaml", AT_SERVER | {"init": "run"}, out="run", overwrite=True),
    ],
)
def test_an_input_is_never_replaced(here, write):
    shutil.copy("a.wav", "run/text.wav")
    Path("link.txt").symlink_to("text.txt")
    before = contents(Path())
    with pytest.raises(fedvox.FedvoxError, match="an input of this command"):
        write()
    assert contents(Path()) == before


def test_the_transcript_of_another_recording_of_that_name_is_kept(here):
    fedvox.transcribe("run", "a.wav", out="out")
    Path("monday").mkdir()
    with pytest.raises(fedvox.FedvoxError, match="--overwrite"):
        fedvox.transcribe("run", shutil.copy("a.wav", "monday"), out="out")


def test_overwrite_resumes_a_run_if_it_can_and_keeps_the_old_one_until_the_new_one_has_begun(here):
    train_until(0, "tiny.yaml", out="begun")
    key, before = Path("begun/private/key").read_bytes(), contents(Path("run"))
    assert fedvox.train("tiny.yaml", out="begun", overwrite=True).privacy["finished"]
    assert Path("begun/private/key").read_bytes() == key
    with pytest.raises(fedvox.FedvoxError, match="--overwrite"):
        fedvox.train("tiny.yaml", {"seed": 1}, out="run")
    with pytest.raises(fedvox.FedvoxError, match="--overwrite"):
        fedvox.tryout("tiny.yaml", AT_SERVER | {"seed": 1}, out="run")
    with pytest.raises(fedvox.FedvoxError, match="also in the dev set"):
        fedvox.train("tiny.yaml", {"data.dev": "train.jsonl"}, out="run", overwrite=True)
    assert contents(Path("run")) == before
    fedvox.train("tiny.yaml", {"seed": 1}, out="run", overwrite=True)
    assert "seed: 1" in Path("run/recipe.yaml").read_text() and not list(Path().glob("run.*"))


def test_of_two_writers_of_one_folder_the_second_is_refused_and_the_first_is_whole(tmp_path):
    first, second = (Output(tmp_path / "out", purpose).check(folder=True) for purpose in "ab")
    with pytest.raises(fedvox.FedvoxError, match="--overwrite"), second.folder() as slow:
        (slow / "b").write_text("b")
        with first.folder() as fast:
            (fast / "a").write_text("a")
    assert contents(tmp_path) == {"out/a": b"a"}


def test_a_killed_writer_leaves_the_old_folder_and_the_next_one_clears_up(tmp_path):
    output = Output(tmp_path / "out", "export")
    with output.folder() as folder:
        (folder / "old").write_text("old")
    killed = f"""
import os, pathlib, fedvox.outputs
with fedvox.outputs.Output(pathlib.Path({str(output.path)!r}), "export").folder() as folder:
    (folder / "half").write_text("half")
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", killed]).returncode == -9
    assert contents(output.path) == {"old": b"old"} and len(contents(tmp_path)) == 2
    with output.folder() as folder:
        (folder / "new").write_text("new")
    assert contents(tmp_path) == {"out/new": b"new"}
