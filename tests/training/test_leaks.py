"""Outside `private/`, a user may matter only through the noised sum."""

import base64
import shutil

import pytest
import torch

import fedvox
from fedvox.privacy import gaussian
from fedvox.recipe.loading import load_recipe
from fedvox.runs.specification import Purpose
from fedvox.training.setup.inputs import open_inputs
from fedvox.training.setup.specification import new_run
from tests.builders import people_manifest, read_rows, small_manifest, tiny_recipe, without_text, write_rows
from tests.pretrained import SEED_SHAPE, tiny_whisper
from tests.running import contents, public, weights


@pytest.fixture
def sums_withheld(monkeypatch):
    """Everything runs as usual, but each release is its noise alone."""
    add_noise = gaussian.add_noise
    monkeypatch.setattr(gaussian, "add_noise", lambda values, *rest: add_noise(values.zero_(), *rest))


@pytest.mark.slow
def test_without_the_noised_sum_no_public_byte_depends_on_the_users(tmp_path, sums_withheld):
    recipe = tiny_recipe(tmp_path, **{"privacy.population": 12, "privacy.noise_seed": 1})
    rows = read_rows(tmp_path / "train.jsonl")
    (tmp_path / "broken.wav").write_bytes(b"not audio")
    odd = [rows[0] | {"speaker": "zoë", "text": "42 ж"}, rows[1] | {"speaker": "long", "duration": 31}]
    odd += [rows[2] | {"speaker": f"mute-{n}", "audio_filepath": "broken.wav"} for n in range(3)]
    populations = {
        "all": rows,
        "one removed": rows[3:],
        "odd ones added": rows + odd,
        "others": read_rows(small_manifest(tmp_path / "others.jsonl", speakers=7, first=20)),
    }
    published, diagnostics = [], set()
    for name, population in populations.items():
        write_rows(tmp_path / "train.jsonl", population)
        out = tmp_path / "run"  # the same for each, since a report may show it
        fedvox.train(recipe, out=out)
        published.append(public(out))
        diagnostics.add(contents(out)["private/diagnostics.json"])
        out.rename(tmp_path / name)
    assert len(diagnostics) >= 3
    assert {"metrics.jsonl", "privacy.json", "model/model.safetensors"} <= published[0].keys()
    for other in published[1:]:
        assert other == published[0]


def test_no_public_file_holds_the_key_or_a_speaker(tmp_path):
    run = fedvox.train(tiny_recipe(tmp_path), out=tmp_path / "run")
    key = (run.path / "private/key").read_bytes()
    secrets = [key, key.hex().encode(), base64.b64encode(key), b"users-"]
    assert b"users-" in (run.path / "private/speakers.json").read_bytes()
    for name, content in public(run.path).items():
        assert not [secret for secret in secrets if secret in content], name
    assert {key for row in run.metrics for key in row} == {
        "format",
        "round",
        "wer",
        "cer",
        "normaliser",
        "epsilon",
    }


def test_the_noise_does_not_come_from_the_recipe(tmp_path):
    recipe = tiny_recipe(tmp_path, rounds=1, cohort=12)  # Everyone is drawn, so only the noise can differ.
    first, second = (weights(fedvox.train(recipe, out=tmp_path / name).path) for name in "ab")
    assert not torch.allclose(first, second, atol=1e-4)


MARK = "zqmark"


def marked_speaker(row, folder, name):
    """Rows in which everything that can describe a person holds the mark."""
    (folder / MARK).mkdir(exist_ok=True)
    audio = shutil.copy(row["audio_filepath"], folder / MARK / f"{MARK}.opus")
    row = row | {"speaker": f"{MARK}-{name}", "audio_filepath": str(audio), "text": f"{MARK} stop"}
    return row | {"site": MARK, "accent": MARK, MARK: MARK}


@pytest.mark.parametrize("seeded", [False, True])
def test_a_marked_speaker_reaches_no_published_file_and_not_the_console(
    tmp_path, sums_withheld, monkeypatch, caplog, teacher, seeded
):
    caplog.set_level("INFO", "fedvox")
    changes = {"privacy.noise_seed": 1, "rounds": 1, "cohort": 12}
    if seeded:
        changes |= SEED_SHAPE | {"init": teacher, "model.train": "biases", "model.layer_drop": 0}
    recipe, published = tiny_recipe(tmp_path, **changes), []
    rows = read_rows(people_manifest(tmp_path / "train.jsonl", lang=None))
    marked = marked_speaker(read_rows(small_manifest(tmp_path / "one.jsonl", first=20))[0], tmp_path, "user")
    marked |= {"corpus": "clinic", "lang": "fr", "label_by": f"{MARK}/model"}
    extra = [marked, marked | {"audio_filepath": f"{MARK}-missing.wav"}, marked | {"text": "жж " * 900}]
    for name, population in {"without": rows, "with": rows + extra}.items():
        monkeypatch.setenv("FEDVOX_HOME", str(tmp_path / f"{name}.home"))
        write_rows(tmp_path / "train.jsonl", population)
        published.append(public(fedvox.train(recipe, out=tmp_path / "run").path))
        (tmp_path / "run").rename(tmp_path / name)
    assert published[0] == published[1]
    assert MARK not in caplog.text and "ж" not in caplog.text
    assert f"{MARK}-missing.wav" in (tmp_path / "with/private/log.txt").read_text()


def test_a_dev_speakers_words_and_counts_are_published_only_if_they_are_public(tmp_path):
    recipe, dev = tiny_recipe(tmp_path, rounds=1), tmp_path / "dev.jsonl"
    rows = read_rows(people_manifest(dev, "dev", speakers=4))
    write_rows(dev, [marked_speaker(row, tmp_path, row["speaker"]) for row in rows[:6]] + rows[6:])
    run = fedvox.train(recipe, out=tmp_path / "run")
    page = fedvox.report([run.path, shutil.copytree(run.path, tmp_path / "copy")], out=tmp_path / "both.html")
    assert not any(MARK.encode() in content for content in [*public(run.path).values(), page.read_bytes()])
    assert not run.evaluation["speakers"] and run.evaluation["speaker_count"] == 4
    for name in ("evaluation.json", "report.html"):
        assert MARK in (run.path / "private" / name).read_text()
    fedvox.budget.set(dev, public=True)
    assert MARK.encode() in public(fedvox.train(recipe, out=tmp_path / "open").path)["report.html"]


def test_files_that_list_utterances_are_owner_only(tmp_path, teacher):
    rows = read_rows(small_manifest(tmp_path / "source.jsonl"))
    source = write_rows(tmp_path / "source.jsonl", [*rows, rows[0] | {"audio_filepath": "missing.wav"}])
    out = tmp_path / "out"
    prepared = fedvox.prepare(source, out).splits["source"].path
    fedvox.split(prepared, out, parts={"a": 50, "b": 50})
    fedvox.eval(teacher, out / "a.jsonl", out=out / "scores.jsonl")
    audio = without_text(small_manifest(tmp_path / "audio.jsonl", speakers=1), tmp_path / "audio.jsonl")
    fedvox.label(teacher, audio, out=out / "labels.jsonl", min_confidence=0)
    modes = {path.name: path.stat().st_mode & 0o777 for path in out.iterdir()}
    assert len(modes) >= 7 and set(modes.values()) == {0o600}, modes


def published_with(folder, speakers, columns, **changes):
    """What is published, or else the refusal, when so many of 12 speakers have these columns."""
    changes |= SEED_SHAPE | {"privacy.noise_seed": 1, "data.dev": None}
    recipe, rows = tiny_recipe(folder, **changes), read_rows(small_manifest(folder / "users.jsonl"))
    chosen = sorted({row["speaker"] for row in rows})[:speakers]
    rows = [row | {"lang": None} | (columns if row["speaker"] in chosen else {}) for row in rows]
    write_rows(folder / "train.jsonl", rows)
    try:
        spec = new_run(open_inputs(load_recipe(recipe)), Purpose()).spec
    except fedvox.FedvoxError as error:
        return str(error)
    return spec.recipe.model.language, spec.labelled_by, spec.licences, spec.lineage


@pytest.mark.parametrize(
    ("column", "key"),
    [("lang", "model.language"), ("label_by", "data.teacher"), ("aligned_by", "data.teacher")],
)
def test_one_speaker_never_decides_a_published_language_or_teacher(tmp_path, teacher, column, key):
    seed = {"init": tiny_whisper(tmp_path / "whisper"), "model.train": "biases"}
    value = "fr" if column == "lang" else str(teacher)
    results = [
        published_with(tmp_path, speakers, {column: value}, **seed) for speakers in (0, 1, 2, 4, 5, 12)
    ]
    nobody, one, two, four, five, everyone = results
    assert nobody == one != five == everyone and not isinstance(one, str) and not isinstance(five, str)
    assert key in two and key in four
    named = [
        published_with(tmp_path, speakers, {column: value}, **seed, **{key: value}) for speakers in (1, 2)
    ]
    assert named[0] == named[1] and not isinstance(named[0], str)


def test_a_private_teachers_spend_is_not_published_for_one_speaker(tmp_path, teacher):
    earlier = fedvox.train(tiny_recipe(tmp_path, rounds=1, **{"data.dev": None}), out=tmp_path / "earlier")
    seed = {"init": teacher, "model.train": "biases"}
    assert "data.teacher" in published_with(tmp_path, 1, {"label_by": str(earlier.path)}, **seed)
    assert published_with(tmp_path, 12, {"label_by": str(earlier.path)}, **seed)[3].inherited
