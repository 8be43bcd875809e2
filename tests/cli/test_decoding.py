"""`lm`, `--lm` and `--boost`, from the command line, with a tiny model of each objective."""

import json

import pytest
import soundfile
from typer.testing import CliRunner

import fedvox
from fedvox.cli.main import app
from fedvox.decoding.settings import Guidance
from fedvox.manifest.index import Manifest
from tests.builders import small_manifest
from tests.pretrained import is_ctc


def command(*words):
    result = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text("Yes, no.\n\nNo no!\n")
    clip = Manifest(small_manifest(tmp_path / "dev.jsonl", "dev", speakers=1))[0]
    soundfile.write("clip.wav", clip.samples(), 16000)


def test_lm_counts_what_it_wrote_and_may_be_run_again():
    expected = {"path": "new/lm.arpa.gz", "sentences": 2, "words": 4, "vocabulary": 2, "ngrams": [5, 5]}
    for _ in range(2):
        assert command("lm", "text.txt", "--out", "new/lm.arpa.gz", "--order", 2) == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (["text.txt", "dev.jsonl"], {}, "dev.jsonl, line 1 .* would leak"),
        ("text.txt", {"out": "text.txt"}, "an input of this command"),
        ("text.txt", {"order": 1}, "from 2 to 6"),
        ("text.txt", {"language": "English"}, "Give a code"),
        ("missing.txt", {}, "Cannot read missing.txt"),
    ],
)
def test_a_refused_lm_writes_nothing(tmp_path, text, options, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(fedvox.FedvoxError, match=message):
        fedvox.lm(text, **{"out": "lm.arpa"} | options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lm_weight": 1, "boost": "terms"}, "--lm-weight has no effect without --lm"),
        ({"beam": 8}, "--beam has no effect"),
        ({"lm": "lm", "beam": 0}, "from 1 to"),
        ({"lm": "lm", "word_bonus": float("nan")}, "finite"),
        ({"boost": "terms", "boost_weight": -1}, "0 or more"),
    ],
)
def test_senseless_weights_are_refused(settings, message):
    with pytest.raises(fedvox.FedvoxError, match=message):
        Guidance(**settings)


def test_every_objective_follows_a_list_of_terms(pretrained_seed, tmp_path):
    def transcript(*options):
        found = command("transcribe", pretrained_seed, "clip.wav", "--language", "en", *options)
        return found["transcripts"][0]["text"].lower()

    greedy = transcript()
    # The random CTC model knows few symbols, so its term is one that it nearly wrote.
    term = greedy.split()[0][:-2] if is_ctc(pretrained_seed) else "up"
    (tmp_path / "terms.txt").write_text(term.upper())
    assert term not in greedy.split()
    assert term in transcript("--boost", "terms.txt", "--boost-weight", 30).split()


def test_a_language_model_guides_ctc_and_is_refused_for_other_models(pretrained_seed):
    command("lm", "text.txt", "--out", "lm.arpa")
    arguments = "eval", pretrained_seed, "dev.jsonl", "--lm", "lm.arpa"
    if not is_ctc(pretrained_seed):
        with pytest.raises(fedvox.FedvoxError, match=r"--lm is for CTC models.*--boost"):
            command(*arguments)
    else:
        idle, guided = (command(*arguments, "--lm-weight", each, "--word-bonus", 0) for each in (0, 5))
        assert command(*arguments[:3])["cer"] == idle["cer"] != guided["cer"]
