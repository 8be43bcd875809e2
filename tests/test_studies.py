"""Every study runs at a toy size, and its picture is drawn from the results that are kept."""

import csv
import json
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from matplotlib.image import imread

import fedvox
from fedvox.manifest.index import Manifest
from studies import words
from tests.builders import read_rows, write_rows
from tests.toy_size import shrink_recipes, stand_in_models, write_corpus

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[1] / "studies"


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(FOLDER)  # as Python does for a script
    shrink_recipes(monkeypatch)
    stand_in_models(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(FOLDER / name), run_name="__main__")

    return run


def rows_of(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_sentences(study):
    write_corpus(Path("speech/speechocean762"), train=9, test=1)
    write_corpus(Path("speech/speechocean762-children"), first=10, train=3, test=1)
    write_corpus(Path("speech/common-voice-en"), first=14, train=2, test=1)
    write_corpus(Path("speech/LibriSpeech"), first=17, train=1)
    runs = ["tiny-both-public-0", "tiny-aligned-0", "tiny-untranscribed-0", "wav2vec2-adults-0"]
    study("sentences.py", "speech", *runs, "tiny-librispeech-seed", "tiny-both-on-adults", "--out", "out")
    rows = rows_of("out/sentences.csv")
    assert [row["speakers"] for row in rows] == ["11", "8", "8", "8", "", ""]
    assert all(7.9 < float(row["epsilon"]) <= 8 for row in rows[:4]) and all(row["test_wer"] for row in rows)


def test_exports(study):
    study("exports.py", write_corpus(Path("corpus"), test=2), "openai/whisper-tiny", "--out", "out")
    source, exact, quantised = rows_of("out/exports.csv")
    assert exact["same_transcripts"] == "2" and exact["wer"] == source["wer"]
    assert float(quantised["megabytes"]) < float(exact["megabytes"])


def test_levers(study):
    special = [
        "small-start",
        "small-public-budgets",
        "small-denoised-lamb",
        "speakers-30",
        "final-pretrained-8-0",
    ]
    study("levers.py", write_corpus(Path("corpus"), train=14, dev=1, test=1), *special, "--out", "out")
    assert [row["name"] for row in rows_of("out/levers.csv")] == special


def test_words(study, monkeypatch):
    monkeypatch.setattr(words, "SEEDS", (0,))
    monkeypatch.setattr(words, "MOST_RATES", 1)
    # In this process, whose recipes are shrunk.
    monkeypatch.setattr(words, "ProcessPoolExecutor", lambda mp_context: ThreadPoolExecutor(1))
    corpus = write_corpus(Path("corpus"), train=20, dev=1, test=1)  # `split` puts two in its tenth.
    monkeypatch.setattr(sys, "argv", ["words.py", str(corpus), "--out", "out"])
    words.main()
    toy, kept = (
        {(row["study"], row["group"], row["name"]) for row in rows_of(each / "results.csv")}
        for each in (Path("out"), FOLDER)
    )
    assert toy == kept


@pytest.mark.parametrize(
    ("program", "arguments", "figure"),
    [
        ("draw_epsilon.py", [FOLDER / "levers.csv"], "final-pretrained-8: test WER 4.8"),
        ("summarise.py", [FOLDER / "results.csv"], "21.7 ± 0.5"),
    ],
)
def test_pictures(study, capsys, program, arguments, figure):
    study(program, *arguments, "picture.png")
    assert figure in capsys.readouterr().out and imread("picture.png").std() > 0.05


def test_intervals(study):
    study("intervals.py", "--trials", 2, "--out", "intervals.csv")
    toy, kept = rows_of("intervals.csv"), rows_of(FOLDER / "intervals.csv")
    assert [list(row.values())[:2] for row in toy] == [list(row.values())[:2] for row in kept]
    manual = (FOLDER.parent / "docs/results.md").read_text()
    for population in {row["population"] for row in kept}:
        coverage = [row["wer"] for row in kept if row["population"] == population]
        assert f"| {' | '.join(coverage)} |" in manual


def test_mechanisms(study):
    corpus = write_corpus(Path("words"), train=6, dev=1, test=1)
    study("mechanisms.py", corpus, "*-nodes-0", "*-bands-0", "--out", "out")
    rows = rows_of("out/mechanisms.csv")
    assert len(rows) == 2 and all(7.9 < float(row["epsilon"]) <= 8 for row in rows)


def test_decoding(study):
    corpora = (
        write_corpus(Path("first"), train=9, test=1),
        write_corpus(Path("second"), train=1, dev=1, test=1),
    )
    Path("text.txt").write_text("Turn left.\nGo to Paris.\n")
    program = study("decoding.py", *corpora, "--text", "text.txt", "--rows", "test*", "--out", "out")
    clips = {row["name"]: row["clips"] for row in rows_of("out/decoding.csv") if row["corpus"] == "both"}
    assert clips == {name: "2" for name in program["ROWS"] if name.startswith("test")}
    pairs = [("call ann now", "call ann cow"), ("see zed", "see bob it said")]
    scores = program["scores"](pairs, {"ann", "zed", "bob"}, {"call", "now", "see"})
    assert (scores["recall"], scores["false_terms"], scores["other_wer"]) == (50, 1, 100)
    assert (scores["new_words_said"], scores["new_words_right"]) == (2, 1)


def test_held_out(study):
    study("held_out.py", "--speakers", 30, "--epsilons", 8, "--trials", 10, "--out", "held_out.csv")
    assert list(rows_of("held_out.csv")[0]) == list(rows_of(FOLDER / "held_out.csv")[0])


def test_alignment(speech, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    from alignment import count_words, write_recordings

    path = fedvox.prepare(speech / "speechocean762/train", tmp_path, language="en").splits["train"].path
    manifest = Manifest(write_rows(path, read_rows(path)[10:30]))  # ten clips each of two speakers
    recordings = write_recordings(manifest, manifest.speakers[:1], tmp_path / "flawed", flawed=True)
    result = fedvox.prepare(tmp_path / "flawed", tmp_path, language="en", align="openai/whisper-tiny")
    counts = count_words(recordings, Manifest(result.splits["flawed"].path))
    assert result.aligned["recordings"] == 1 and not counts["untyped_clips_kept"]
    assert counts["right"] >= 0.9 * counts["spoken"] and counts["right"] > 0.98 * counts["kept"]


def test_parity(speech, tmp_path, monkeypatch, capsys):
    (part,) = fedvox.prepare(speech / "LibriSpeech", tmp_path).splits.values()
    manifest = write_rows(part.path, read_rows(part.path)[:1])
    monkeypatch.setattr(sys, "argv", ["parity.py", "openai/whisper-tiny", str(manifest)])
    runpy.run_path(str(FOLDER / "parity.py"), run_name="__main__")
    assert json.loads(capsys.readouterr().out) == {"clips": 1, "different": []}
