import math
import re
from pathlib import Path

import pytest
import torch

import fedvox
from fedvox.experiments.grid import cells_of, parse_grid
from fedvox.models.transformer.family import build_model
from fedvox.recipe.loading import load_recipe, parse_overrides
from tests.builders import read_rows, write_rows

NAMES = [name for name in fedvox.recipes() if name.startswith("paper/")]
GIVEN = {"data.train": "train.jsonl", "init": None}
SMALL = {"model.width": 16, "model.blocks": 2, "model.mlp": 32}
SHORT = {"rounds": 2, "cohort": 2, "workers": 1, "device": "cpu", "client.batch_seconds": 3}

# The paper's settings: batch, local rate, server optimizer and rate, decay start and period.
PUBLISHED = {
    "central": (240, None, "lars", 0.5, 330_000, 50_000),
    "central-seed-to-cv": (240, None, "lars", 0.5, 40_000, 50_000),
    "federated-ls": (360, 0.4, "lamb", 0.006, 1000, 500),
    "federated-cv": (120, 0.4, "lamb", 0.006, 1000, 500),
    "federated-seed-to-ls": (360, 0.2, "lamb", 0.003, 1000, 250),
    "federated-seed-to-cv": (120, 0.2, "lamb", 0.002, 750, 750),
    "private-ls100-en": (120, 0.2, "lamb", 0.002, 750, 750),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_settings_are_the_papers(name):
    recipe = load_recipe(f"paper/{name}", GIVEN)
    client, server = recipe.client, recipe.server
    local = client.lr if recipe.mode == "federated" else None
    found = (
        client.batch_seconds,
        local,
        server.optimizer,
        server.lr,
        server.decay_start,
        server.decay_period,
    )
    assert found == PUBLISHED[name]


@pytest.mark.parametrize(
    ("size", "millions"), [("", 255), ("-narrow", 114), ("-shallow", 114), ("-wide", 450), ("-deep", 510)]
)
def test_sizes_are_the_papers(size, millions):
    with torch.device("meta"):
        model = build_model(load_recipe(f"paper/central{size}", GIVEN).model)
    assert sum(each.numel() for each in model.parameters()) == pytest.approx(millions * 1e6, rel=0.01)


def test_the_documented_commands_are_valid_and_cover_the_recipes():
    page = (Path(__file__).parents[2] / "docs/how-to/paper.md").read_text(encoding="utf-8")
    commands = re.findall(r"fedvox (train|sweep) (paper/\S+)((?: +'[^']+'| +[\w.]+=[^\s`]+)*)", page)
    for kind, name, text in commands:
        arguments = [quoted or plain for quoted, plain in re.findall(r"'([^']+)'|(\S+)", text)]
        if kind == "train":
            load_recipe(name, GIVEN | parse_overrides(arguments))
        else:
            cells_of(name, GIVEN | parse_grid(arguments), repeats=1)
    assert commands and set(re.findall(r"paper/[\w-]+", page)) == set(NAMES)


@pytest.fixture(scope="module")
def corpora(speech, tmp_path_factory):
    """For each corpus short real clips of three sets of speakers, and a small seed trained on the first."""
    found = {}
    for name, source in {
        "ls": "LibriSpeech",
        "en": "common-voice/recent/en",
        "fr": "common-voice/v6.1/fr",
    }.items():
        folder = tmp_path_factory.mktemp(name)
        fedvox.prepare(speech / source, folder)
        (manifest,) = folder.glob("*.jsonl")
        longest_first = sorted(read_rows(manifest), key=lambda row: -row["duration"])
        rows = sorted(
            {row["speaker"]: row for row in longest_first}.values(), key=lambda row: row["duration"]
        )
        parts = {"seed": rows[:1], "dev": rows[1:2], "users": rows[2:5]}
        found[name] = {part: write_rows(folder / f"{part}.jsonl", chosen) for part, chosen in parts.items()}
        settings = SMALL | SHORT | {"data.train": found[name]["seed"], "rounds": 1}
        found[name]["model"] = fedvox.train("paper/central", settings, out=folder / "run").path
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_each_recipe_trains_at_reduced_size_on_real_speech(name, corpora, tmp_path):
    # The German recipe runs on English clips: the test data has no German.
    data = corpora["fr" if name.endswith("-fr") else "en" if re.search("cv|-en|sizes", name) else "ls"]
    settings = SHORT | {"data.train": data["users"], "data.dev": data["dev"]}
    if 'init: "???"' in fedvox.recipes()[name]:
        settings["init"] = (data if "cv10" in name else corpora["ls"])["model"]
    else:
        settings |= SMALL
    run = fedvox.train(name, settings, out=tmp_path / "run")

    assert run.privacy["finished"] and run.privacy["parameters"] < 30_000
    assert [row["round"] for row in run.metrics] == [0, 2]
    if "private" in name:
        assert run.epsilon > 1e6 and run.privacy["clip"] == 0.01
    else:
        assert run.epsilon is None and 0 < run.metrics[-1]["loss"] < math.inf
