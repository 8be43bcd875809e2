"""Tiny manifests and recipes that train in a fraction of a second."""

import json
from functools import cache
from pathlib import Path

import yaml

from fedvox.manifest.synthetic import FOLDER

CLIPS = 3  # of each speaker


def small_manifest(path, part="users", speakers=12, first=0):
    """A manifest of `speakers` speakers of the synthetic corpus, from its `first`, with absolute paths."""
    chosen = list(_speakers(part).values())[first : first + speakers]
    assert len(chosen) == speakers, f"{part} has too few speakers"
    return write_rows(path, [row for rows in chosen for row in rows[:CLIPS]])


def tiny_recipe(folder, **overrides):
    """The YAML file of a private run of 4 rounds on 12 speakers, with a secret key. Keys are dotted."""
    folder = Path(folder).absolute()
    recipe = {
        "data.train": str(small_manifest(folder / "train.jsonl")),
        "data.dev": str(small_manifest(folder / "dev.jsonl", "dev", speakers=2)),
        "rounds": 4,
        "cohort": 4,
        "workers": 1,
        "device": "cpu",
        "precision": "float32",  # whatever the hardware
        "evaluate_every": 2,
        "model.width": 16,
        "model.blocks": 2,
        "model.heads": 2,
        "model.mlp": 32,
        "model.dropout": 0.1,
        "model.layer_drop": 0.2,
        "client.steps": 2,
        "client.batch_seconds": 1.0,
        "server.lr": 0.01,
        "privacy.sigma": 0.25,
        "privacy.population": 12,  # A noised count would make every run another.
        "privacy.delta": 1e-3,
        "privacy.clip": 0.01,
        "privacy.accountant": "rdp",  # A PLD would take longer than the training.
    }
    recipe |= {key: str(value) if isinstance(value, Path) else value for key, value in overrides.items()}
    if "privacy.population" not in overrides and Path(str(recipe["data.train"])).is_file():
        recipe["privacy.population"] = len({row.get("speaker") for row in read_rows(recipe["data.train"])})
    path = folder / "tiny.yaml"
    path.write_text(yaml.safe_dump(recipe, allow_unicode=True), encoding="utf-8")
    return path


# Overrides that turn the tiny recipe into the other kinds of run.
NOISELESS = {"privacy.sigma": None, "privacy.clip": None}
CENTRAL = NOISELESS | {"mode": "central", "cohort": 2}
SCAFFOLD = NOISELESS | {"client.scaffold": True}


def people_manifest(path, part="users", speakers=12, first=0, **columns):
    """Like `small_manifest`, but not known to be synthetic, so that its speakers have budgets."""
    rows = read_rows(small_manifest(path, part, speakers, first))
    return write_rows(path, [row | {"corpus": "clinic", **columns} for row in rows])


def without_text(source, path, keep=()):
    """The manifest with no text, but in the rows whose numbers are in `keep`."""
    rows, blank = read_rows(source), {"text": "", "untranscribed": True}
    return write_rows(path, [row if at in keep else row | blank for at, row in enumerate(rows)])


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def write_rows(path, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


@cache
def _speakers(part):
    speakers = {}
    for row in read_rows(FOLDER / f"{part}.jsonl"):
        row["audio_filepath"] = str(FOLDER / row["audio_filepath"])
        speakers.setdefault(row["speaker"], []).append(row)
    return speakers
