import json
import subprocess
import sys
from dataclasses import asdict

import pytest
import soundfile
import soxr
from typer.testing import CliRunner

import fedvox
from fedvox.audio.reading import read_audio
from fedvox.cli.main import app
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import manifest_path
from fedvox.manifest.writing import write_manifest
from fedvox.privacy.accounting.epsilon import rounded_up
from fedvox.training.loop import Progress
from tests.builders import read_rows, small_manifest, tiny_recipe, write_rows
from tests.command import fedvox as command
from tests.command import fedvox_error, fedvox_json
from tests.reports.pages import Page
from tests.running import train_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    """A seed that has really learnt three words, and a manifest of other speakers who say them."""
    folder = tmp_path_factory.mktemp("learnt")
    for part in ("seed", "seed-dev"):
        clips = [
            each for each in Manifest(manifest_path(f"synthetic:{part}")) if each.text in ("yes", "no", "up")
        ]
        write_manifest(folder / f"{part}.jsonl", clips[:240])
    changes = {"data.train": folder / "seed.jsonl", "data.dev": None, "augment.voice": 0, "augment.room": 0}
    changes |= {"rounds": 400, "cohort": 1, "client.batch_seconds": 5, "server.warmup": 20, "workers": 1}
    changes |= {"server.decay_start": 250, "server.decay_period": 30, "augment.frequency_masks": 0}
    fedvox.train("words-seed", changes, out=folder / "run")
    return folder / "run", folder / "seed-dev.jsonl"


def test_eval_scores_a_model_that_has_learnt(learnt):
    score = fedvox_json("eval", *learnt)
    assert score["utterances"] == 60
    assert score["cer"] <= 15 and score["wer"] <= 15
    assert fedvox.evaluate(learnt[0] / "model", learnt[1], cache=True).wer == score["wer"]


def test_a_run_that_ruins_a_good_seed_model_says_so_and_eval_agrees(learnt, tmp_path):
    seed_model, dev = learnt
    dev = write_rows(
        tmp_path / "voices.jsonl",
        [
            row | {"audio_filepath": str(dev.parent / row["audio_filepath"]), "site": "ab"[number < 30]}
            for number, row in enumerate(read_rows(dev))
        ],
    )
    fedvox.budget.set(dev, public=True)
    changes = {"init": seed_model / "model", "data.train": small_manifest(tmp_path / "users.jsonl")}
    changes |= {"data.dev": dev, "rounds": 2, "cohort": 4, "workers": 1, "evaluate_every": 1}
    changes |= {"server.lr": 1, "server.warmup": 0, "privacy.accountant": "rdp"}
    train_until(1, "words-private", changes, out=tmp_path / "ruined")  # Round 0's errors outlast a resume.
    run = fedvox.train("words-private", changes, out=tmp_path / "ruined")
    score = fedvox.evaluate(run.path, dev, against=seed_model, by="site")
    low, high = score.against.interval
    assert run.verdict == (
        f"Worse than the seed model: dev WER is {run.wer:.1f} against {run.metrics[0]['wer']:.1f}, a "
        f"difference of {score.against.difference:+.1f} points (95% interval {low:+.1f} to {high:+.1f}, over "
        f"20 speakers), at epsilon {rounded_up(run.epsilon)}."
    )
    assert 7.9 < run.epsilon <= 8  # Its last digits depend on the noised count of speakers.
    assert run.evaluation["groups"]["site"] == json.loads(json.dumps(asdict(score)["groups"]))
    page = Page(run.path / "report.html")
    assert "run “ruined”" in page.text and "the seed model run with" in page.text
    assert page.text.index(run.verdict) < page.text.index("got worse for these dev groups: site a ; site b")
    assert "95% interval {:.1f} to {:.1f}".format(*score.interval) in page.text
    assert str(seed_model.parent) not in page.text


def test_transcribe_reads_files_of_any_rate_and_name(learnt, tmp_path):
    clips, paths = Manifest(learnt[1])[:6], [tmp_path / f"[red] clip {number}.flac" for number in range(6)]
    for clip, path in zip(clips, paths, strict=True):
        soundfile.write(
            path, soxr.resample(read_audio(clip.audio, clip.offset, clip.duration), 16000, 44100), 44100
        )
    lines = [line.split("\t") for line in command("transcribe", learnt[0], *paths).stdout.splitlines()]
    assert [name for name, _ in lines] == list(map(str, paths))
    assert sum(text == clip.text for (_, text), clip in zip(lines, clips, strict=True)) >= 5
    with pytest.raises(fedvox.FedvoxError, match=r"lost\.wav"):
        fedvox.transcribe(learnt[0], tmp_path / "lost.wav")


def test_train_prints_one_object_and_its_progress_apart(tmp_path):
    result = command("train", tiny_recipe(tmp_path), "privacy.epsilon=3", "--out", tmp_path / "run", "--json")
    assert json.loads(result.stdout)["epsilon"] == pytest.approx(3, rel=0.01)
    assert "round 4/4  dev WER" in result.stderr


def test_a_log_gets_lines_between_scores_and_the_command_ends_with_the_verdict(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("fedvox.progress._SECONDS_BETWEEN_LINES", 0)
    caplog.set_level("INFO", "fedvox")
    result = CliRunner().invoke(app, ["train", str(tiny_recipe(tmp_path)), "--out", str(tmp_path / "run")])
    assert [line[:9] for line in caplog.messages if line.startswith("round")] == ["round 1/4", "round 3/4"]
    assert "Scoring round 2 on dev.jsonl: 6 of 6 utterances." in caplog.messages
    assert result.stdout.splitlines()[-1].startswith("Not distinguishable from the model before training: ")


def test_progress_shows_round_score_epsilon_and_time_left():
    assert (
        str(Progress(30, 80, 20, 44.91, 4.341, 279.2))
        == "round 30/80  dev WER 44.9  epsilon 4.35  0:04:39 left"
    )
    assert str(Progress(0, 80, 0, None, None, None)) == "round 0/80  no privacy guarantee"


def test_a_printed_recipe_is_the_built_in_one():
    assert command("recipes", "words-private").stdout == fedvox.recipes()["words-private"]
    assert list(fedvox_json("recipes")["recipes"]) == list(fedvox.recipes())
    assert "Did you mean 'words-seed'" in fedvox_error("recipes", "word-seed")


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["recipes"]])
def test_help_does_not_import_torch(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fedvox", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "typer" in imported and "torch" not in imported


def test_deploy_names_the_function_even_after_its_subpackage_has_been_imported():
    script = "import fedvox.deploy.settings, fedvox.api.deployment as api; assert fedvox.deploy is api.deploy"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_public_name_loads():
    assert {name for name in fedvox.__all__ if not callable(getattr(fedvox, name))} == {
        "budget",
        "node",
        "privacy",
    }
