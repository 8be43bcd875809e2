import pytest
from typer.testing import CliRunner

import fedvox
from fedvox.cli.main import app
from fedvox.experiments import dry_run
from fedvox.speech.extractor import Extractor
from tests.builders import tiny_recipe
from tests.command import fedvox_json


@pytest.mark.slow
def test_a_dry_run_writes_nothing_and_foretells_the_runs_privacy(tmp_path):
    recipe, out = tiny_recipe(tmp_path), tmp_path / "run"
    estimate = fedvox_json("train", recipe, "privacy.epsilon=3", "--dry-run", "--out", out)
    assert not out.exists()
    privacy = fedvox.train(recipe, {"privacy.epsilon": 3}, out=out).privacy
    for key in ("epsilon", "delta", "noise_multiplier", "parameters"):
        assert estimate[key] == privacy[key]


@pytest.mark.slow
def test_a_dry_runs_memory_grows_by_the_copies_of_the_model_that_training_holds(tmp_path):
    small, large = (
        fedvox_json("train", tiny_recipe(tmp_path, **{"data.dev": None}), "cohort=1", *shape, "--dry-run")
        for shape in ([], ["model.width=512", "model.mlp=4096"])
    )
    # Float32 weights, the server's copy, the sum and LAMB's two moments are all held at once.
    assert large["memory_bytes"] - small["memory_bytes"] > 5 * 4 * (large["parameters"] - small["parameters"])


def test_a_dry_run_of_a_central_recipe_has_no_epsilon(tmp_path):
    assert fedvox.dry_run(tiny_recipe(tmp_path), {"mode": "central", "privacy": None}).epsilon is None


def test_a_dry_run_refuses_what_training_would(tmp_path):
    recipe = tiny_recipe(tmp_path)
    with pytest.raises(fedvox.FedvoxError, match="above the population"):
        fedvox.dry_run(recipe, {"cohort": 13})
    (tmp_path / "lost.jsonl").write_text('{"audio_filepath": "lost.wav", "text": "go", "duration": 1}')
    with pytest.raises(fedvox.FedvoxError, match=r"lost\.wav"):
        fedvox.dry_run(recipe, {"data.dev": tmp_path / "lost.jsonl"})


@pytest.mark.slow
def test_a_dry_run_counts_the_extraction_that_a_small_cache_repeats(tmp_path, monkeypatch):
    """On a clock that moves by a second for each clip that is extracted, and for nothing else."""
    clips, extract = [], Extractor.extract
    monkeypatch.setattr(Extractor, "extract", lambda self, some: clips.extend(some) or extract(self, some))
    monkeypatch.setattr(dry_run.time, "perf_counter", lambda: len(clips))
    monkeypatch.setenv("FEDVOX_CACHE", str(tmp_path / "cache"))
    recipe = tiny_recipe(
        tmp_path,
        **{
            "cohort": 12,
            "rounds": 8,
            "evaluate_every": 8,
            "data.dev": None,
            "cache.gigabytes": 1e-5,
            "client.steps": 1,
        },
    )
    estimate = fedvox.dry_run(recipe)
    clips.clear()
    fedvox.train(recipe, out=tmp_path / "run")
    assert estimate.seconds + estimate.caching_seconds == pytest.approx(len(clips), rel=0.25)
    assert fedvox.dry_run(recipe, {"cache.gigabytes": 1}).seconds == 0


def test_a_dry_run_of_a_billion_rounds_is_told_in_years(tmp_path):
    arguments = ["train", str(tiny_recipe(tmp_path)), "rounds=1e9", "client.steps=1e9", "--dry-run"]
    assert " years with workers=1" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


@pytest.mark.parametrize(
    "changes",
    [
        {"model.width": 16384, "model.mlp": 65536, "model.blocks": 200},
        {"workers": 1024, "model.mlp": 65536, "model.width": 4096},
    ],
)
def test_a_model_that_cannot_fit_the_machine_is_refused_before_it_is_made(tmp_path, changes):
    with pytest.raises(fedvox.FedvoxError, match=r"needs at least [\d,.]+ GB, and this machine has"):
        fedvox.dry_run(tiny_recipe(tmp_path), changes)
