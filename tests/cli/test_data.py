import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fedvox.cli.main import app
from tests.command import fedvox, fedvox_error, fedvox_json
from tests.corpora.server import serving
from tests.corpus_builders import write, write_clip


def test_download_prepare_and_split(tmp_path):
    for speaker in ("00176480", "004ae714"):
        write_clip(tmp_path / "content" / "yes" / f"{speaker}_nohash_0.wav", 3)
    with serving(Path(shutil.make_archive(tmp_path / "words", "gztar", tmp_path / "content"))) as mirror:
        options = ["--url", mirror["url"], "--sha256", mirror["sha256"]]
        result = fedvox_json("download", "speech-commands", "--out", "data", *options, cwd=tmp_path)
    assert result == {"name": "speech-commands", "path": "data/speech-commands"}

    assert fedvox("prepare", "data", "--out", "data", cwd=tmp_path).stdout.splitlines() == [
        "data/train.jsonl: 2 utterances, 2 speakers, 0.00 hours",
        "  minutes per speaker: min 0.05, p10 0.05, median 0.05, p90 0.05, max 0.05",
    ]
    options = ["--part", "seed=50", "--part", "users=50%"]
    splits = fedvox_json("split", "data/train.jsonl", "--out", "parts", *options, cwd=tmp_path)["splits"]
    assert {name: (part["path"], part["speakers"]) for name, part in splits.items()} == {
        "seed": ("parts/seed.jsonl", 1),
        "users": ("parts/users.jsonl", 1),
    }


def test_downloading_and_preparing_show_progress_in_a_log(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("fedvox.progress._SECONDS_BETWEEN_LINES", 0)
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "fedvox")
    write_clip(tmp_path / "content/yes/00176480_nohash_0.wav", 3)
    with serving(Path(shutil.make_archive("words", "gztar", "content"))) as mirror:
        options = ["--url", mirror["url"], "--sha256", mirror["sha256"]]
        CliRunner().invoke(app, ["download", "speech-commands", "--out", "data", *options])
    CliRunner().invoke(app, ["prepare", "data", "--out", "data"])
    assert {"Downloaded 0 of 0 MB", "Checked 1 utterances"} <= set(caplog.messages)


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--part", "10"], "NAME=PERCENT"), (["--part", "a=1", "--part", "a=2"], "Two parts are called 'a'")],
)
def test_mistyped_parts_are_refused(tmp_path, options, message):
    assert message in fedvox_error("split", "train.jsonl", "--out", tmp_path, *options)


def test_prepare_keeps_each_column_that_is_named(tmp_path):
    write_clip(tmp_path / "a.wav")
    write(tmp_path / "t.csv", "path,text,mic,room,pay\na.wav,yes,head,b2,9")
    fedvox("prepare", "t.csv", "--out", "out", "--keep", "mic", "--keep", "room", cwd=tmp_path)
    row = json.loads((tmp_path / "out/t.jsonl").read_text())
    assert (row["mic"], row["room"], "pay" in row) == ("head", "b2", False)
