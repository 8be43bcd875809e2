"""What a run refuses, warns of and puts up with in its data."""

import json
import shutil

import numpy as np
import pytest
import soundfile

import fedvox
from fedvox import FedvoxError
from fedvox.manifest.split import split
from tests.builders import CENTRAL, NOISELESS, read_rows, small_manifest, tiny_recipe, write_rows
from tests.running import weights

RUSSIAN = {"lang": "ru", "text": "да нет"}


@pytest.fixture
def train(tmp_path):
    recipe = tiny_recipe(tmp_path, rounds=1)
    return lambda name="run", **overrides: fedvox.train(recipe, overrides, out=tmp_path / name)


@pytest.fixture
def edit(train, tmp_path):
    """Change every row of a manifest of the recipe, or its first few."""

    def edit(changes, manifest="train", first=None):
        path = tmp_path / f"{manifest}.jsonl"
        rows = read_rows(path)
        write_rows(path, [row | changes for row in rows[:first]] + rows[first or len(rows) :])

    return edit


def alphabet(run):
    return json.loads((run.path / "model/config.json").read_text())["model"]["alphabet"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"init": "nowhere"}, "no model in nowhere"),
        ({"data.train": "empty.jsonl"}, "empty.jsonl holds no utterances"),
        ({"cohort": 13}, "cohort is 13, above the population of 12"),
        ({"privacy.delta": 1 / 12}, "below 1/population"),
        ({"privacy.population": 1000}, "below 1/population"),
        ({"privacy.population": 13, "privacy.sampling": "fixed"}, "drawn from the 12 speakers"),
        ({"client.scaffold": True}, "SCAFFOLD cannot be private"),
        ({"privacy.noise_layers": ["nothing*"]}, "matches no layer"),
        ({"server.optimizer": "lambb"}, "Did you mean 'lamb'"),
        ({"data.dev": "train.jsonl"}, "12 speakers .* also in the dev set .* not cover"),
    ],
)
def test_a_mistake_is_refused_and_leaves_no_folder(train, tmp_path, monkeypatch, overrides, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.jsonl").touch()
    with pytest.raises(FedvoxError, match=message):
        train(**overrides)
    assert not (tmp_path / "run").exists()


def test_a_seed_of_another_shape_is_refused(train):
    with pytest.raises(FedvoxError, match=r"model\.width is 32, and the seed .* has 16"):
        train(init=train("seed").path, **{"model.width": 32})


def test_rows_with_no_speaker_serve_only_central_training(train, edit, tmp_path):
    edit({"speaker": None}, first=2)
    with pytest.raises(FedvoxError, match="2 rows with no speaker"):
        train()
    seed = train("seed", **CENTRAL)
    others = {"data.train": small_manifest(tmp_path / "others.jsonl", first=12), "privacy.disjoint": True}
    assert train(init=seed.path, **others).privacy["lineage"]["seed_overlap"] == "not checked"


def test_users_in_the_dev_set_only_warn_without_privacy(train, tmp_path, caplog):
    train(**NOISELESS, **{"data.dev": small_manifest(tmp_path / "same.jsonl", speakers=1)})
    assert "also in the dev set" in caplog.text


def test_ids_are_compared_within_a_corpus(train, edit):
    edit({"speaker": "users-0", "corpus": None}, "dev")
    with pytest.raises(FedvoxError, match=r"1 speakers of .* are also in the dev set"):
        train()
    edit({"corpus": "another"}, "dev")
    assert train().epsilon


def test_users_in_a_non_private_seed_are_refused_however_far_back(train, tmp_path, caplog):
    seed = train("seed", **CENTRAL)
    others = {"data.train": small_manifest(tmp_path / "others.jsonl", first=12)}
    child = train("child", init=seed.path, **others)
    assert child.privacy["lineage"]["seed_overlap"] == "checked"
    for init in (seed.path, seed.path / "model", child.path):
        with pytest.raises(FedvoxError, match=r"12 speakers .* non-private seed model, so epsilon"):
            train(init=init)
    assert "non-private seed" not in caplog.text
    train(init=seed.path, **NOISELESS)
    assert "non-private seed" in caplog.text


def test_a_seed_of_unknown_speakers_needs_a_declaration(train, tmp_path, monkeypatch, caplog):
    copied = shutil.copytree(train("seed", **CENTRAL).path / "model", tmp_path / "downloaded")
    monkeypatch.setenv("FEDVOX_HOME", str(tmp_path / "another machine"))
    with pytest.raises(FedvoxError, match=r"cannot be checked.* privacy\.disjoint=true"):
        train(init=copied)
    run = train(init=copied, **{"privacy.disjoint": True})
    assert run.privacy["lineage"]["seed_overlap"] == "not checked"
    assert "not checked" in (run.path / "model/README.md").read_text()
    assert "not checked" in caplog.text


def test_iid_users_have_no_guarantee(train, tmp_path):
    split(tmp_path / "train.jsonl", tmp_path, iid=True)
    run = train(**{"data.train": tmp_path / "train-iid.jsonl"})
    assert run.epsilon is None
    assert "IID" in run.privacy["summary"]
    with pytest.raises(FedvoxError, match="non-private seed"):
        train("next", init=run.path)


def test_an_alphabet_is_stated_or_comes_from_a_seed_and_never_from_the_users(train, edit, tmp_path):
    edit(RUSSIAN)
    with pytest.raises(FedvoxError, match="would leak it"):
        train()
    assert alphabet(train("stated", **{"model.alphabet": "данетя"})) == " данетя"
    rows = [row | RUSSIAN for row in read_rows(small_manifest(tmp_path / "public.jsonl", first=12))]
    seed = train("seed", **CENTRAL, **{"data.train": write_rows(tmp_path / "public.jsonl", rows)})
    edit({"text": "да ж"}, first=1)
    assert alphabet(train(init=seed.path)) == alphabet(seed) == " адент"


def test_characters_outside_the_alphabet_are_logged(train, edit):
    edit({"text": "go дд ж", "lang": None}, first=2)
    logged = (train().path / "private/log.txt").read_text()
    assert "6 characters" in logged and "'д' 4, 'ж' 2" in logged
    edit({"lang": None, "text": "да нет"})
    with pytest.raises(FedvoxError, match="Most of the text cannot be learnt"):
        train("russian")


def test_an_unreadable_clip_never_stops_a_private_round(train, edit, tmp_path, caplog):
    (tmp_path / "broken.wav").write_bytes(b"not audio")
    edit({"audio_filepath": "broken.wav"}, first=3)
    everyone = {"cohort": 12, "privacy.population": 12, "privacy.noise_seed": 1}
    run = train(**everyone)
    logged = (run.path / "private/log.txt").read_text()
    assert "1 updates counted as zero" in logged and "broken.wav" in logged
    assert "updates counted as zero" in caplog.text and "broken.wav" not in caplog.text
    with pytest.raises(FedvoxError, match=r"broken\.wav"):
        train("noiseless", **everyone, **NOISELESS)
    write_rows(tmp_path / "train.jsonl", read_rows(tmp_path / "train.jsonl")[3:])
    assert weights(train("without", **everyone).path).equal(weights(run.path))


def test_clips_of_any_length_are_scored_and_none_spoils_training(train, tmp_path, caplog):
    rows, rng = [], np.random.default_rng(0)
    for seconds, text in [(0.005, "a b"), (0.05, "far more labels than frames"), (31, "a b c")]:
        soundfile.write(tmp_path / f"{seconds}.wav", rng.normal(0, 0.1, int(16000 * seconds)), 16000)
        rows.append({"audio_filepath": f"{seconds}.wav", "text": text, "duration": seconds, "speaker": "s"})
    odd = write_rows(tmp_path / "odd.jsonl", rows)
    mixed = write_rows(tmp_path / "mixed.jsonl", rows + read_rows(tmp_path / "train.jsonl")[:3])
    run = train(**CENTRAL, **{"data.train": mixed})
    assert "1 utterances" in caplog.text and "over 30 s" in caplog.text
    assert "1 transcripts" in caplog.text and "more symbols than their clips have frames" in caplog.text
    assert weights(run.path).isfinite().all()
    score = fedvox.evaluate(run.path, odd)
    assert (score.utterances, score.words) == (3, 10)


def test_what_could_not_be_checked_for_overlap_is_said(train, edit, caplog):
    edit({"speaker": "users-0", "corpus": "another"}, "dev")
    train("other corpus")
    assert "taken for different people" in caplog.text
    edit({"speaker": None}, "dev")
    train("no speakers")
    assert "have no speaker, so it was not checked" in caplog.text


def test_a_clip_far_longer_than_listed_is_not_trained_on(train, edit, tmp_path):
    soundfile.write(tmp_path / "long.wav", np.zeros(40 * 16000), 16000)
    edit({"audio_filepath": "long.wav", "offset": None}, first=3)
    logged = (train(cohort=12).path / "private/log.txt").read_text()
    assert "1 updates counted as zero" in logged and "long.wav lasts 40.0 s" in logged


def test_a_manifest_edited_in_place_stops_the_run_before_that_round_is_saved(tmp_path):
    recipe, manifest = tiny_recipe(tmp_path), tmp_path / "train.jsonl"

    def drop_a_row(progress):
        if progress.round == 3:
            write_rows(manifest, read_rows(manifest)[1:])

    with pytest.raises(FedvoxError, match="edited while in use"):
        fedvox.train(recipe, out=tmp_path / "run", progress=drop_a_row)
    assert json.loads((tmp_path / "run/privacy.json").read_text())["rounds"] < 4


def test_a_home_folder_is_expanded_when_writing(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert fedvox.train(tiny_recipe(tmp_path, rounds=1), out="~/run").path == tmp_path / "home/run"
    assert not (tmp_path / "~").exists()
