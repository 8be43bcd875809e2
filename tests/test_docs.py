"""The manual's commands run as written, on a toy corpus and with every recipe cut to one small round.

Models from the hub have tiny stand-ins. The paper's page has a test of its own, with real speech.
`make docs` checks the links.
"""

import csv
import os
import re
import shlex
import shutil
from pathlib import Path
from string import Template

import pytest
from typer.testing import CliRunner

import fedvox
from fedvox.cli.main import app
from tests.builders import tiny_recipe
from tests.toy_size import shrink_recipes, stand_in_models, write_corpus

ROOT = Path(__file__).parents[1]
PAGES = [path for path in sorted(ROOT.glob("docs/**/*.md")) if path.name != "paper.md"]
# These download, or are programs that test_benchmarks, test_studies and test_examples run.
ELSEWHERE = ("fedvox download", "python ")
ELSEWHERE += ("fedvox serve", "fedvox node pin", "fedvox node start")  # These need other sites: tests/deploy.


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text().replace("\\\n", ""), re.M | re.S)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """What the pages take for granted."""
    folder = tmp_path_factory.mktemp("manual")
    stand_in_models(folder)
    corpus = write_corpus(folder / "corpus", train=20, dev=2, test=2)
    shutil.copy(next(corpus.glob("*.wav")), folder / "recording.wav")
    for clip, text, speaker in list(csv.reader((corpus / "train.csv").read_text().splitlines()))[1:]:
        (own := folder / "recordings" / speaker).mkdir(parents=True)
        Path(shutil.copy(corpus / clip, own)).with_suffix(".txt").write_text(text)
    (folder / "public.txt").write_text("Turn left.\nGo to Paris.\n")
    (folder / "terms.txt").write_text("Paris\n")
    shutil.copytree(ROOT / "examples", folder / "examples")
    recipe = tiny_recipe(folder, rounds=1).rename(folder / "my.yaml")
    for name in ("a", "b"):
        fedvox.train(
            recipe,
            {"privacy": None, "data.train": folder / "dev.jsonl", "cohort": 2},
            out=folder / "runs" / name,
        )
    fedvox.train("demo-seed", {"rounds": 1, "workers": 1, "data.dev": None}, out=folder / "runs/seed")
    shutil.copytree(folder / "runs/seed", folder / "runs/demo/seed")
    return folder


def run(line, variables, monkeypatch):
    words = shlex.split(Template(line).substitute(variables), comments=True)
    while words and re.match(r"[A-Z]+=", words[0]):
        name, _, value = words.pop(0).partition("=")
        variables[name] = value
        if name == "PYTHONPATH":
            monkeypatch.syspath_prepend(value)
    if not words:
        return ""
    words, target = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, os.devnull)
    assert words[0] == "fedvox", line
    result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
    assert result.exit_code == 0, (line, result.output)
    Path(target).write_text(result.stdout)
    return result.stdout


START_PROCESSES = ("deploy.md", "train.md")
RUNNABLE = [
    pytest.param(page, id=page.name, marks=[pytest.mark.slow] if page.name in START_PROCESSES else [])
    for page in PAGES
    if blocks(page, "sh") or blocks(page, "python")
]


@pytest.mark.parametrize("page", RUNNABLE)
def test_a_pages_commands_run(page, prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "work"))
    shrink_recipes(monkeypatch)
    if page.name != "tutorial.md":  # which makes these
        fedvox.prepare("corpus", "data", language="en")
        shutil.copy("data/train.jsonl", "data/users.jsonl")
    variables = {"CORPUS": "corpus"}
    for line in "".join(blocks(page, "sh")).splitlines():
        if not line.startswith(ELSEWHERE):
            run(line.replace("--nodes 3", "--nodes 2"), variables, monkeypatch)  # Each is a real process.
    for code in blocks(page, "python"):
        exec(code, {})


def test_the_planning_commands_print_what_the_manual_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shown = re.split(r"^\$ ", "".join(blocks(ROOT / "docs/how-to/plan.md", "console")), flags=re.M)[1:]
    assert shown
    for command, _, output in (example.partition("\n") for example in shown):
        assert run(command, {}, monkeypatch).strip() == output.strip()
