"""`fedvox label`, and a teacher inside a run."""

import json
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
import torch
from typer.testing import CliRunner

import fedvox
from fedvox import FedvoxError
from fedvox.cli.main import app
from fedvox.evaluation.normalisers import english
from fedvox.labelling import manifests as labelling
from fedvox.manifest.index import Manifest
from fedvox.privacy.accounting.epsilon import epsilon_of
from fedvox.privacy.ledger import Spend
from tests.builders import NOISELESS, read_rows, small_manifest, tiny_recipe, without_text, write_rows
from tests.deploy.helpers import Calls, ResidentCalls
from tests.deploy.test_rounds import SEEDED, same
from tests.pretrained import SEED_SHAPE, tiny_teacher
from tests.running import Stop, contents, public, train_until, weights
from tests.sounds import sentences

pytestmark = pytest.mark.slow


@pytest.fixture
def audio(tmp_path):
    """Twelve speakers with three clips each. Only the first clip has text."""
    return without_text(small_manifest(tmp_path / "all.jsonl"), tmp_path / "audio.jsonl", keep=[0])


@pytest.fixture
def recipe(tmp_path, audio, teacher):
    data = {"data.train": audio, "data.dev": None, "data.teacher": teacher, "data.min_confidence": 0}
    return tiny_recipe(tmp_path, **SEEDED | data | {"privacy.population": 12})


class Passes(list):
    """The number of clips in each pass of a teacher. It crashes before the pass numbered `crash`."""

    crash = None


@pytest.fixture
def passes(monkeypatch):
    seen, label_clips = Passes(), labelling.label_clips

    def counted(model, clips, language):
        if len(seen) == seen.crash:
            seen.crash = None
            raise Stop
        seen.append(len(clips))
        return label_clips(model, clips, language)

    monkeypatch.setattr(labelling, "label_clips", counted)
    return seen


def label(teacher, manifest, out, least=0):
    return fedvox.label(teacher, manifest, out=out, min_confidence=least)


def test_whisper_labels_real_speech_and_nothing_else(speech, tmp_path):
    fedvox.prepare(speech / "LibriSpeech", tmp_path / "true")
    true = sorted(Manifest(next((tmp_path / "true").glob("*.jsonl"))), key=lambda each: each.duration)[:3]
    folder, rng = tmp_path / "clips", np.random.default_rng(0)
    (folder / "ann").mkdir(parents=True)
    noises = {
        "hiss": rng.normal(0, 0.2, 48000),
        "hum": np.sin(np.arange(48000) / 20),
        "mute": np.zeros(48000),
    }
    for name, samples in ({str(at): each.samples() for at, each in enumerate(true)} | noises).items():
        soundfile.write(folder / f"ann/{name}.wav", samples.clip(-1, 1), 16000)
    (folder / "ann/0.txt").write_text("Typed, by a PERSON.")
    out = tmp_path / "out/labelled.jsonl"
    for arguments in (
        ["prepare", folder, "--out", tmp_path, "--language", "en", "--untranscribed"],
        ["label", "openai/whisper-tiny", tmp_path / "clips.jsonl", "--out", out, "--json"],
    ):
        printed = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout
    counts = {"label_by": "openai/whisper-tiny", "labelled": 2, "transcribed": 1, "dropped": {"silence": 3}}
    assert json.loads(printed) == counts | {"path": str(out)}
    typed, *labelled = Manifest(out)
    assert (typed.written, typed.label_by) == ("Typed, by a PERSON.", None)
    for found, spoken in zip(labelled, true[1:], strict=True):
        assert (found.label_by, found.speaker) == ("openai/whisper-tiny", "ann") and found.written[
            0
        ].isupper()
        assert jiwer.wer(english(spoken.text), english(found.written)) < 0.3
    assert out.with_name("labelled.skipped.txt").read_text().count(": silence") == 3


def test_labels_are_the_models_transcripts_and_other_rows_stay_as_typed(teacher, audio, tmp_path):
    rows = read_rows(audio)[:4]
    rows[0] |= {"text": "As I  TYPED it!", "ward": {"floor": 3}}
    rows[1] |= {"text": " ", "written": "Stale.", "lang": "fr", "ward": 1}
    rows[2] |= {"audio_filepath": str(tmp_path / "gone.wav")}
    del rows[3]["speaker"], rows[3]["text"]
    result = label(teacher, write_rows(audio, rows), tmp_path / "out.jsonl")
    assert (result.labelled, result.transcribed, result.dropped) == (2, 1, {"unreadable audio": 1})
    stored, (_, *labelled) = read_rows(result.path), Manifest(result.path)
    assert stored[0] | {"audio_filepath": rows[0]["audio_filepath"]} == rows[0]
    assert (stored[1]["lang"], stored[1]["ward"], stored[1]["label_by"]) == ("fr", 1, result.label_by)
    assert result.label_by.startswith(f"{teacher}#sha256:")
    heard = fedvox.transcribe(teacher, [each.samples() for each in labelled], sample_rate=16000)
    assert [each.written or each.text for each in labelled] == [each.text for each in heard]


def test_a_long_row_is_labelled_in_segments(teacher, audio, tmp_path):
    word = np.pad(Manifest(audio)[0].samples(), (0, 16000))
    soundfile.write(tmp_path / "long.wav", samples := np.tile(word, 30), 16000)
    row = {"audio_filepath": "long.wav", "duration": len(samples) / 16000, "speaker": "ann"}
    found = Manifest(label(teacher, write_rows(audio, [row]), tmp_path / "out.jsonl").path)
    assert len(found) > 1 and found.speakers == ["ann"] and found.durations.max() <= 28
    assert found.durations.sum() == pytest.approx(row["duration"], abs=0.01)


def test_labelling_resumes_and_never_replaces_a_persons_work(teacher, audio, tmp_path, passes):
    whole, out = label(teacher, audio, tmp_path / "whole.jsonl"), tmp_path / "out.jsonl"
    passes.clear()
    passes.crash = 5
    with pytest.raises(Stop):
        label(teacher, audio, out)
    assert not out.exists()
    for _ in range(2):
        assert label(teacher, audio, out).labelled == whole.labelled > 30
    assert out.read_bytes() == whole.path.read_bytes() and passes == [2] + [3] * 11
    corrected = write_rows(out, [row | {"text": "corrected"} for row in read_rows(out)]).read_bytes()
    for taken in (out, audio, tmp_path / "all.jsonl"):
        with pytest.raises(FedvoxError, match="Choose another --out"):
            label(teacher, audio, taken)
    assert out.read_bytes() == corrected
    (tmp_path / "new.journal.sqlite").write_text("not a database, and longer than its header would be" * 9)
    with pytest.raises(FedvoxError, match=r"new\.journal\.sqlite.*delete it"):
        label(teacher, audio, tmp_path / "new.jsonl")


def test_no_speaker_changes_anothers_labels_or_which_are_kept(teacher, audio, tmp_path):
    def journal(name):
        with closing(sqlite3.connect(tmp_path / f"{name}.journal.sqlite")) as database:
            return set(database.execute("SELECT * FROM labels"))

    label(teacher, audio, tmp_path / "first.jsonl")
    median = float(np.median([confidence for _, _, confidence, _ in journal("first")]))
    everyone = label(teacher, audio, tmp_path / "everyone.jsonl", median)
    assert 15 <= everyone.dropped["unsure"] <= 18
    few = write_rows(tmp_path / "few-audio.jsonl", read_rows(audio)[-9:])
    kept = read_rows(label(teacher, few, tmp_path / "few.jsonl", median).path)
    assert journal("few") < journal("everyone") and kept == read_rows(everyone.path)[-len(kept) :]


def test_labels_and_missing_text_are_never_scored_against(teacher, audio, recipe, tmp_path):
    labelled = label(teacher, audio, tmp_path / "labelled.jsonl").path
    for manifest, cause in ((labelled, "Agreement with a model's labels is no WER"), (audio, "no `text`")):
        with pytest.raises(FedvoxError, match=cause):
            fedvox.evaluate(teacher, manifest)
        with pytest.raises(FedvoxError, match=cause):
            fedvox.train(recipe, {"data.dev": manifest}, out=tmp_path / "run")


def test_a_teacher_in_a_run_equals_labelling_first_and_its_labels_stay_private(
    teacher, audio, recipe, pretrained_seed, tmp_path
):
    write_rows(audio, [row | {"text": row["text"] or None} for row in read_rows(audio)])
    student = SEED_SHAPE | {"init": pretrained_seed, "model.train": "biases", "client.batch_seconds": 9}
    run = fedvox.train(recipe, student, out=tmp_path / "run")
    labelled = label(teacher, audio, tmp_path / "labelled.jsonl").path
    before = fedvox.train(
        recipe, student | {"data.train": labelled, "data.teacher": None}, out=tmp_path / "b"
    )
    assert torch.equal(weights(run.path), weights(before.path))
    texts = [row["text"].encode() for row in read_rows(labelled) if len(row["text"]) > 7]
    assert texts and not any(text in each for text in texts for each in public(run.path).values())
    assert {stat.S_IMODE(each.stat().st_mode) for each in (run.path / "private/labels").iterdir()} == {0o600}
    for each in (run, before):
        assert each.privacy["labelled_by"] == ["teacher"]
        assert "model-labelled by `teacher`" in (each.path / "model/README.md").read_text()
        assert "model-labelled by <b>teacher</b>" in (each.path / "report.html").read_text()


def test_the_teachers_own_dev_wer_stands_beside_the_students(teacher, recipe, tmp_path):
    dev, out = {"data.dev": tmp_path / "dev.jsonl", "checkpoint_seconds": 0}, tmp_path / "run"
    train_until(1, recipe, dev, out=out)
    own = fedvox.evaluate(teacher, dev["data.dev"]).wer
    assert fedvox.train(recipe, dev, out=out).evaluation["teacher_wer"] == own
    assert f"own dev WER is <b>{own:.1f}%</b>" in (out / "report.html").read_text()
    assert f"own WER there is {own:.1f}%" in (out / "model/README.md").read_text()


def test_a_run_labels_each_clip_once_through_crashes_moves_and_workers(teacher, recipe, tmp_path, passes):
    whole, out = fedvox.train(recipe, out=tmp_path / "whole"), tmp_path / "run"
    passes.clear()
    passes.crash = 5
    with pytest.raises(Stop):
        fedvox.train(recipe, out=out)
    train_until(1, recipe, {"checkpoint_seconds": 0}, out=out)
    for other in (tiny_teacher(tmp_path / "other", seed=1), None):
        with pytest.raises(FedvoxError, match=r"data\.teacher changed"):
            fedvox.train(recipe, {"data.teacher": other}, out=out)
    moved = {"data.teacher": shutil.copytree(teacher, tmp_path / "moved"), "workers": 2}
    assert (
        same(fedvox.train(recipe, moved, out=out.rename(tmp_path / "renamed")), whole) and sum(passes) == 35
    )


def test_rows_without_a_label_are_never_trained_as_silence(audio, recipe, tmp_path, caplog):
    alone = write_rows(tmp_path / "alone.jsonl", read_rows(audio)[::3])
    half = without_text(small_manifest(alone), tmp_path / "half.jsonl", keep=range(0, 36, 3))
    write_rows(alone, read_rows(half)[::3])
    expected = fedvox.train(recipe, {"data.train": alone, "data.teacher": None}, out=tmp_path / "expected")
    for name, changes in {"no": {"data.teacher": None}, "unsure": {"data.min_confidence": 1}}.items():
        assert same(fedvox.train(recipe, changes | {"data.train": half}, out=tmp_path / name), expected)
        with pytest.raises(FedvoxError, match=r"data\.teacher"):
            fedvox.train(recipe, changes | {"data.train": without_text(half, audio)}, out=tmp_path / "none")
    assert "24 rows of" in caplog.text and not (tmp_path / "none/privacy.json").exists()


def test_a_private_teachers_spend_counts_once_however_its_labels_arrive(recipe, tmp_path):
    def train(name, **changes):
        own = {"data.train": tmp_path / "all.jsonl", "data.teacher": None, "rounds": 1, "cohort": 4}
        return fedvox.train(recipe, own | changes, out=tmp_path / name)

    def epsilon(rounds):
        return pytest.approx(epsilon_of([Spend("poisson", 4, 12, 1.0, rounds)], 1e-3, "rdp"))

    first, other = train("first", rounds=2).path, train("other", rounds=4).path
    assert train("taught", **{"data.teacher": first}).epsilon == epsilon(3)
    assert train("itself", init=first / "model", **{"data.teacher": first}).epsilon == epsilon(3)
    assert train("both", init=other, **{"data.teacher": first}).epsilon == epsilon(7)
    rows = [row | {"label_by": str(first)} for row in read_rows(tmp_path / "all.jsonl")]
    assert train("before", **{"data.train": write_rows(tmp_path / "l.jsonl", rows)}).epsilon == epsilon(3)
    with pytest.raises(FedvoxError, match="non-private teacher"):
        train("leaky", **{"data.teacher": train("plain", **NOISELESS).path})


def test_notes_on_each_clip_in_label_by_are_not_published(recipe, tmp_path):
    rows = [row | {"label_by": {"heard": row["speaker"]}} for row in read_rows(tmp_path / "all.jsonl")]
    changes = {"data.train": write_rows(tmp_path / "notes.jsonl", rows), "data.teacher": None}
    run = fedvox.train(recipe, changes, out=tmp_path / "run")
    assert "labelled_by" not in run.privacy
    assert not any(rows[0]["speaker"].encode() in each for each in public(run.path).values())


def test_a_dry_run_times_the_teacher_and_leaves_nothing(recipe, tmp_path):
    before = contents(tmp_path)
    estimate = fedvox.dry_run(recipe)
    assert estimate.labelling_seconds > 0 and estimate.speakers == 12 and contents(tmp_path) == before


def test_nodes_label_their_own_clips_once_with_the_servers_teacher(recipe, tmp_path, passes):
    simulated = fedvox.train(recipe, out=tmp_path / "simulated")
    restarting = Calls(recipe)
    assert same(restarting.train(tmp_path / "restarting"), simulated) and sum(passes) == 2 * 35
    restarting.configs[1]["teacher"] = str(tiny_teacher(tmp_path / "other", seed=1))
    with pytest.raises(FedvoxError, match="node 1 does not have the server's seed model or teacher"):
        restarting.train(tmp_path / "refused")
    passes.clear()
    with ResidentCalls(recipe) as resident:
        resident.stop(0)
        resident.start(0)
        deployed = resident.train(tmp_path / "resident")
    assert same(deployed, simulated) and sum(passes) == 35 and deployed.privacy["labelled_by"] == ["teacher"]
    assert not (deployed.path / "private/labels").exists() and Path(resident.folder, "teacher").is_dir()
    assert all((state.path / "labels/journal.sqlite").exists() for state in resident.states)


@pytest.mark.parametrize("header_says_so", [True, False])
def test_a_truncated_recording_fails_the_command_once_the_others_are_labelled(
    teacher, tmp_path, header_says_so
):
    samples = sentences(2)
    for name in ("whole", "cut"):
        soundfile.write(tmp_path / f"{name}.wav", samples, 16000)
    if header_says_so:
        (tmp_path / "cut.wav").write_bytes((tmp_path / "cut.wav").read_bytes()[:-9000])
    else:
        soundfile.write(tmp_path / "cut.wav", samples[:32000], 16000)
    rows = [{"audio_filepath": f"{name}.wav", "duration": len(samples) / 16000} for name in ("whole", "cut")]
    with pytest.raises(FedvoxError, match="1 rows have truncated audio"):
        fedvox.label(
            teacher, write_rows(tmp_path / "a.jsonl", rows), out=tmp_path / "b.jsonl", min_confidence=0
        )
    assert [row["audio_filepath"] for row in read_rows(tmp_path / "b.jsonl")] == ["./whole.wav"]
    assert "cut.wav: truncated audio" in (tmp_path / "b.skipped.txt").read_text()
    with pytest.raises(FedvoxError, match=r"Every label is dropped: 1 truncated audio.*Restore"):
        fedvox.label(teacher, write_rows(tmp_path / "c.jsonl", rows[1:]), out=tmp_path / "d.jsonl")


def test_labelling_fails_if_no_label_is_kept_even_where_other_rows_have_text(teacher, tmp_path):
    some = without_text(small_manifest(tmp_path / "all.jsonl", speakers=1), tmp_path / "some.jsonl", keep=[0])
    with pytest.raises(FedvoxError, match="Every label is dropped"):
        fedvox.label(teacher, some, out=tmp_path / "out.jsonl", min_confidence=1)
    assert not (tmp_path / "out.jsonl").exists()
