"""A run spends nothing on rounds that would be all noise, and goes on once their cause is cured."""

import json
import shutil

import pytest
import torch

import fedvox
from fedvox import FedvoxError
from fedvox.recipe.loading import load_recipe
from fedvox.runs.checkpoint import load_checkpoint
from fedvox.runs.folder import RunFolder
from fedvox.training.setup.inputs import open_inputs
from tests.builders import CENTRAL, SCAFFOLD, read_rows, tiny_recipe, write_rows
from tests.pretrained import SEED_SHAPE, tiny_whisper
from tests.running import public, weights

pytestmark = pytest.mark.slow

SEEDED = {"privacy.noise_seed": 1}


class SmallMemory(fedvox.SpeechModel):
    frames = 120

    def __init__(self, settings):
        super().__init__(settings)
        self.linear = torch.nn.Linear(80, self.outputs)

    def forward(self, features, lengths, rng):
        if self.training and len(features) > self.frames:
            torch.empty(2**60, dtype=torch.uint8)  # PyTorch's own error
        return self.linear(features), list(lengths)


SMALL_MEMORY = {"model.architecture": f"{__name__}:SmallMemory"}


def overflowing(weights, gradient, state, step, rate, settings):
    weights.sub_(gradient, alpha=rate)
    if step == 2 and rate > 0.5:
        weights.mul_(3e38).mul_(3e38)
    return torch.ones(())


@pytest.fixture
def recipe(tmp_path):
    """Its users' audio is on a mount of its own."""
    path, mount = tiny_recipe(tmp_path, evaluate_every=100), tmp_path / "mount"
    mount.mkdir()
    rows = read_rows(tmp_path / "train.jsonl")
    copies = [row | {"audio_filepath": str(shutil.copy(row["audio_filepath"], mount))} for row in rows]
    fedvox.budget.set(write_rows(tmp_path / "train.jsonl", copies), public=True)  # Tests train them again.
    (tmp_path / "broken.wav").write_bytes(b"not audio")
    return path


def change_rows(recipe, change, first=None):
    rows = read_rows(path := recipe.with_name("train.jsonl"))
    write_rows(path, [row | change for row in rows[:first]] + rows[first or len(rows) :])


def after_round(number, action):
    return lambda progress: progress.round == number and action()


def statement(run):
    return json.loads((run / "privacy.json").read_text())


@pytest.mark.parametrize(
    ("change", "overrides", "message"),
    [
        ({"audio_filepath": "broken.wav"}, {}, r"Cannot read .*broken\.wav"),
        ({"audio_filepath": "gone.wav"}, {}, r"gone\.wav"),
        ({"offset": None, "duration": 0.2, "text": "a"}, {}, "its manifest lists 0.2 s"),
        ({"duration": 0.05, "text": "happy cat"}, {}, "too short|more symbols"),
        ({"duration": 0}, {}, "too short|more symbols"),
        ({"duration": 700}, {}, "over 30 s"),
        ({"text": ""}, {}, "blank"),
        ({"text": " ?! "}, CENTRAL, "blank"),
        ({}, SMALL_MEMORY | {"client.batch_seconds": 60}, "Memory ran out .* client.batch_seconds"),
    ],
)
def test_train_and_a_dry_run_refuse_alike_before_anything_is_spent(
    recipe, tmp_path, change, overrides, message
):
    change_rows(recipe, change)
    with pytest.raises(FedvoxError, match=message) as training:
        fedvox.train(recipe, overrides, out=tmp_path / "run")
    with pytest.raises(FedvoxError) as dry:
        fedvox.dry_run(recipe, overrides)
    assert str(dry.value) == str(training.value) and not (tmp_path / "run").exists()


def test_the_largest_batch_is_no_larger_than_the_data_allows_and_one_long_clip_is_a_batch(recipe, tmp_path):
    assert fedvox.train(
        recipe, {"client.batch_seconds": 1e9, "rounds": 1}, out=tmp_path / "whole users"
    ).epsilon
    change_rows(recipe, {"duration": 1.5}, first=1)
    with pytest.raises(FedvoxError, match=r"clips of up to 1\.5 s"):
        fedvox.dry_run(recipe, SMALL_MEMORY | {"client.batch_seconds": 0.1})


@pytest.mark.parametrize(
    "change",
    [
        {"audio_filepath": "broken.wav"},
        {"audio_filepath": "gone.wav"},
        {"duration": 601},
        {"duration": 0},
        {"text": ""},
        {"text": "ab " * 17_000},
        {"text": "жук " * 12_500, "lang": None},
    ],
    ids=["broken", "missing", "601 s", "0 s", "blank", "long text", "long text in another script"],
)
def test_one_speakers_bad_rows_stop_nothing_even_when_they_are_the_whole_cohort(recipe, tmp_path, change):
    change_rows(recipe, change, first=3)
    alone = SEEDED | {
        "cohort": 1,
        "rounds": 24,
        "privacy.sampling": "fixed",
        "client.steps": 1,
        "data.dev": None,
    }
    assert fedvox.dry_run(recipe, alone).epsilon == fedvox.train(recipe, alone, out=tmp_path / "run").epsilon


@pytest.mark.parametrize("kind", [SEEDED | {"cohort": 2}, SEEDED | {"workers": 2}])
def test_a_lost_mount_stops_the_run_before_the_release_and_it_resumes_exactly(recipe, tmp_path, kind):
    run, mount, away = tmp_path / "run", tmp_path / "mount", tmp_path / "away"
    with pytest.raises(
        FedvoxError, match=r"Round [34] was not released.* updates failed: Cannot read .*mount"
    ):
        fedvox.train(recipe, kind, out=run, progress=after_round(2, lambda: mount.rename(away)))
    stopped = statement(run)
    assert stopped["rounds"] == stopped["ledger"]["own"][0]["rounds"] < 4
    assert not stopped["finished"] and not (run / "model").exists()
    with pytest.raises(FedvoxError, match="mount"):
        fedvox.train(recipe, kind | {"workers": 1}, out=run)
    away.rename(mount)
    fedvox.train(recipe, kind | {"workers": 1}, out=run)
    whole = fedvox.train(recipe, kind | {"workers": 1}, out=tmp_path / "whole")
    torch.testing.assert_close(weights(run), weights(whole.path), rtol=0, atol=1e-5)
    assert (statement(run)["epsilon"], statement(run)["ledger"]) == (whole.epsilon, whole.privacy["ledger"])


def test_a_stopped_run_accepts_mended_data_and_smaller_batches_but_no_new_speaker(
    recipe, tmp_path, monkeypatch
):
    run, changes = tmp_path / "run", SMALL_MEMORY | {"cohort": 12}
    with pytest.raises(FedvoxError, match=r"Round 3 was not released.*allocate memory"):
        less_memory = after_round(2, lambda: monkeypatch.setattr(SmallMemory, "frames", 30))
        fedvox.train(recipe, changes, out=run, progress=less_memory)
    monkeypatch.setattr(SmallMemory, "frames", 100)
    rows = read_rows(tmp_path / "train.jsonl")
    write_rows(tmp_path / "train.jsonl", [*rows, rows[0] | {"speaker": "new"}])
    with pytest.raises(FedvoxError, match=r"the speakers of data\.train changed"):
        fedvox.train(recipe, changes, out=run)
    write_rows(tmp_path / "train.jsonl", rows[1:])
    finished = fedvox.train(recipe, changes | {"client.batch_seconds": 0.5}, out=run)
    assert finished.privacy["finished"] and finished.privacy["ledger"]["own"][0]["rounds"] == 4
    with pytest.raises(FedvoxError, match=r"client\.batch_seconds was 0\.5"):  # Only a stop allows that.
        fedvox.train(recipe, changes, out=run)


def test_scaffold_keeps_nothing_of_a_round_that_failed(recipe, tmp_path, monkeypatch):
    changes = SCAFFOLD | SMALL_MEMORY | {"cohort": 12}
    with (
        monkeypatch.context() as patch,
        pytest.raises(FedvoxError, match=r"Round 3 was not released.*not finite"),
    ):
        forward = SmallMemory.forward

        def not_a_number(self, *inputs):
            logits, lengths = forward(self, *inputs)
            return logits * torch.nan, lengths

        spoil = after_round(2, lambda: patch.setattr(SmallMemory, "forward", not_a_number))
        fedvox.train(recipe, changes, out=tmp_path / "run", progress=spoil)
    for name in ("run", "whole"):
        fedvox.train(recipe, changes, out=tmp_path / name)
    assert public(tmp_path / "run") == public(tmp_path / "whole")


@pytest.mark.parametrize("kind", [{}, CENTRAL], ids=["private", "central"])
def test_weights_that_are_not_finite_are_never_published_and_their_rounds_stay_spent(recipe, tmp_path, kind):
    run = tmp_path / "run"
    changes = kind | {"server.optimizer": f"{__name__}:overflowing", "server.lr": 1, "evaluate_every": 2}
    with pytest.raises(FedvoxError, match=r"after round 3 the weights are not finite.* weights of round 2"):
        fedvox.train(recipe, changes, out=run)
    assert not statement(run)["finished"] and not (run / "model").exists()
    assert all(each.isfinite().all() for each in load_checkpoint(RunFolder(run)).tensors.values())
    if not kind:
        three_rounds = fedvox.train(recipe, {"rounds": 3}, out=tmp_path / "three")
        assert (statement(run)["rounds"], statement(run)["epsilon"]) == (3, three_rounds.epsilon)
    with pytest.raises(FedvoxError, match="has diverged, and would do so again"):
        fedvox.train(recipe, changes, out=run)
    assert fedvox.train(recipe, changes | {"server.lr": 0.1}, out=run).privacy["rounds"] == 4
    assert weights(run).isfinite().all()


def test_one_speaker_in_another_language_does_not_stop_a_multilingual_model(recipe, tmp_path):
    changes = SEED_SHAPE | {"init": tiny_whisper(tmp_path / "seed"), "model.layer_drop": 0}
    change_rows(recipe, {"lang": "fr"}, first=3)
    assert open_inputs(load_recipe(recipe, changes)).recipe.model.language == "en"
    change_rows(recipe, {"lang": "fr"}, first=6)
    with pytest.raises(FedvoxError, match="several languages"):
        open_inputs(load_recipe(recipe, changes))
