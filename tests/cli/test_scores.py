"""`eval`, with references that are made from what a tiny model writes, so that its errors are known."""

import json

import jiwer
import pytest
from typer.testing import CliRunner

import fedvox
from fedvox.cli.main import app
from tests.builders import CENTRAL, read_rows, small_manifest, tiny_recipe, write_rows
from tests.pretrained import is_ctc


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two models, and a manifest of 7 speakers on which the first is wrong only for the last two."""
    folder = tmp_path_factory.mktemp("scores")
    for seed, name in enumerate(("first", "second")):
        changes = CENTRAL | {"rounds": 1, "data.dev": None, "seed": seed}
        fedvox.train(tiny_recipe(folder), changes, out=folder / name)
    rows = read_rows(small_manifest(folder / "test.jsonl", "test", speakers=7))
    fedvox.evaluate(folder / "first", folder / "test.jsonl", out=folder / "written.jsonl")
    for number, (row, written) in enumerate(zip(rows, read_rows(folder / "written.jsonl"), strict=True)):
        row |= {"text": written["transcript"], "site": 1} if number < 15 else {"site": "\x1b[2J[red]"}
    write_rows(folder / "test.jsonl", rows)
    return folder


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def printed(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout


def wer_of(rows):
    return pytest.approx(
        100 * jiwer.wer([row["reference"] for row in rows], [row["transcript"] for row in rows])
    )


def test_every_figure_follows_from_the_utterances_that_are_written(folder):
    score = json.loads(
        printed("eval first test.jsonl --against second --by site --out new/rows.jsonl --json")
    )
    rows, listed = read_rows("new/rows.jsonl"), read_rows("test.jsonl")
    for key in ("audio_filepath", "offset", "speaker"):
        assert [row[key] for row in rows] == [row[key] for row in listed]
    assert score["wer"] == wer_of(rows) and score["interval"][0] < score["wer"] < score["interval"][1]
    assert score["wer"] == pytest.approx(100 * sum(row["errors"] for row in rows) / score["words"])
    against, alone = score["against"], fedvox.evaluate("second", "test.jsonl")
    assert against["wer"] == alone.wer == wer_of([row["against"] for row in rows])
    assert against["interval"][0] < against["difference"] == score["wer"] - alone.wer < against["interval"][1]
    large, small = score["groups"].values()
    assert [large[key] for key in ("speakers", "utterances", "too_small")] == [5, 15, False]
    assert [small[key] for key in ("speakers", "utterances", "too_small")] == [2, 6, True]
    assert large["wer"] == wer_of(rows[:15]) and small["wer"] == wer_of(rows[15:])
    assert small["against"]["wer"] == wer_of([row["against"] for row in rows[15:]])
    assert alone.against is None and alone.groups is None


def test_the_text_judges_the_whole_and_each_group_and_a_label_stays_text():
    lines = printed("eval first test.jsonl --against second --by site").splitlines()
    assert lines[1].endswith("over 7 speakers.") and lines[2].startswith("Not distinguishable from second: ")
    assert lines[-2].split()[:3] == ["1", "5", "15"] and lines[-2].endswith("better")
    assert lines[-1].startswith(r"'\x1b[2J[red]'") and lines[-1].endswith("too small to judge")


@pytest.mark.parametrize("speaker", [None, "alone"])
def test_without_two_known_speakers_there_is_no_interval_and_no_judgement(speaker):
    write_rows("few.jsonl", [row | {"speaker": speaker} for row in read_rows("test.jsonl")])
    lines = printed("eval first few.jsonl --against second --by site").splitlines()
    assert lines[1].startswith("No interval") and lines[2].startswith("Not distinguishable from second")
    assert all(line.endswith("too small to judge") for line in lines[-2:])


def test_both_models_get_the_first_ones_normaliser(pretrained_seed):
    write_rows("short.jsonl", [row | {"text": "seven"} for row in read_rows("test.jsonl")[:1]])
    score = fedvox.evaluate(pretrained_seed, "short.jsonl", against="first", out="pair.jsonl")
    (row,) = read_rows("pair.jsonl")
    assert (
        row["reference"]
        == row["against"]["reference"]
        == {"basic": "seven", "english": "7"}[score.normaliser]
    )


def test_references_that_differ_between_the_models_are_pointed_out(pretrained_seed, caplog):
    write_rows("digits.jsonl", [row | {"text": "7"} for row in read_rows("test.jsonl")[:1]])
    fedvox.evaluate("first", "digits.jsonl", against=pretrained_seed, out="pair.jsonl")
    (row,) = read_rows("pair.jsonl")
    has_digits = not is_ctc(pretrained_seed)
    assert (row["reference"], row["against"]["reference"]) == ("seven", "7" if has_digits else "seven")
    assert ("references differ between them, such as 'seven' and '7'" in caplog.text) == has_digits


def test_a_long_eval_says_how_far_it_is(monkeypatch, caplog):
    monkeypatch.setattr("fedvox.progress._SECONDS_BETWEEN_LINES", 0)
    caplog.set_level("INFO", "fedvox")
    fedvox.evaluate("first", "test.jsonl")
    assert "Scoring first/model on test.jsonl: 5 of 21 utterances." in caplog.messages


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": "nowhere"}, "There is no model in nowhere"),
        ({"by": "sites"}, "Did you mean 'site'"),
        ({"out": "rows.csv"}, r"ends in \.jsonl"),
        ({"out": "test.jsonl"}, "an input of this command"),
        ({"out": "first/metrics.jsonl"}, "an input of this command"),
        ({"out": "test.jsonl/rows.jsonl"}, "no writable folder"),
    ],
)
def test_mistakes_are_refused_before_any_scoring(options, message, monkeypatch):
    monkeypatch.delattr("fedvox.api.scores.score_manifest")
    with pytest.raises(fedvox.FedvoxError, match=message):
        fedvox.evaluate("first", "test.jsonl", **options)
