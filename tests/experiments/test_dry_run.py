import pytest

import fedvox
from tests.builders import tiny_recipe
from tests.command import fedvox_json


def test_a_dry_run_writes_nothing_and_foretells_the_runs_privacy(tmp_path):
    recipe, out = tiny_recipe(tmp_path), tmp_path / "run"
    estimate = fedvox_json("train", recipe, "privacy.epsilon=3", "--dry-run", "--out", out)
    assert not out.exists()
    privacy = fedvox.train(recipe, {"privacy.epsilon": 3}, out=out).privacy
    for key in ("epsilon", "delta", "noise_multiplier", "parameters"):
        assert estimate[key] == privacy[key]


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
