from functools import partial

import numpy as np
import pytest
import transformers

import fedvox
from fedvox import FedvoxError
from fedvox.audio.reading import read_audio
from fedvox.evaluation.evidence import sum_by_speaker
from fedvox.evaluation.scoring import Scored, count_errors
from fedvox.evaluation.terms import TermCount, TermCounts, score_terms
from tests.builders import read_rows, small_manifest
from tests.corpus_builders import write
from tests.exports import run_example, synthetic_clip, write_clip
from tests.pretrained import tiny_model

TERMS = {"Co-codamol": "co-codamol", "Ace": "ace", "阿司匹林": "阿司匹林"}
REFERENCES = ["take co-codamol and co-codamol", "the face of an ace", "吃阿司匹林吧", "nothing here"] * 3


def counts(*transcripts):
    pairs = list(zip(REFERENCES, transcripts * 3, strict=True))
    errors = np.array([count_errors(*pair) for pair in pairs])
    return TermCounts(TERMS, Scored(REFERENCES, transcripts * 3, errors, "basic", False))


def test_terms_count_as_whole_words_each_time_that_they_are_spoken():
    first = counts("take co codamol and cocoa", "the face of a face", "吃阿司匹林", "ace here")
    second = counts("take", "ace ace", "吃", "nothing here")
    score = score_terms(first, second, partial(sum_by_speaker, list("abcdefghijkl")))
    assert (score.spoken, score.recognised, score.recall, score.false_alarms) == (12, 6, 50, 3)
    assert score.false_alarm_rate == pytest.approx(100 * 3 / 51)
    assert score.by_term == {
        "Ace": TermCount(3, 0, 3),
        "Co-codamol": TermCount(6, 3, 0),
        "阿司匹林": TermCount(3, 3, 0),
    }
    assert 0 <= score.recall_interval[0] < 50 < score.recall_interval[1] <= 100
    against = score.against
    assert (against.recall, against.recall_difference, against.false_alarm_difference) == (25, 25, 0)
    assert against.recall_interval[0] < 25 < against.recall_interval[1]


def test_eval_counts_the_terms_of_a_file_for_both_models(tmp_path, teacher):
    manifest = small_manifest(tmp_path / "dev.jsonl", "dev", speakers=2)
    words = [word for row in read_rows(manifest) for word in row["text"].split()]
    terms = write(tmp_path / "terms.txt", f"\ufeff{words[0].upper()}\r\n\r\nnever said\r\n")
    score = fedvox.evaluate(teacher, manifest, terms=terms, against=teacher).terms
    assert score.spoken == words.count(words[0]) and score.against.recall_difference == 0


@pytest.mark.slow
def test_a_ctc_models_example_favours_the_terms_as_fedvox_does(tmp_path):
    model, clip = tiny_model(tmp_path / "seed", blocks=1), write_clip(tmp_path / "a.wav", synthetic_clip())
    (plain,) = fedvox.transcribe(model, clip)
    term = plain.split()[0][:-1] + "z"  # nearly what the model hears
    terms = write(tmp_path / "list.txt", term.title())
    out = fedvox.export(model, out=tmp_path / "out", format="onnx", boost=terms)
    assert "published with the model" in (out / "README.md").read_text()
    assert term not in plain
    assert (
        fedvox.transcribe(out, clip) == fedvox.transcribe(model, clip, boost=terms) == run_example(out, clip)
    )
    assert term in fedvox.transcribe(out, clip)[0]
    with pytest.raises(FedvoxError, match=r"no way .* Use --format onnx"):
        fedvox.export(model, out=tmp_path / "other", boost=terms)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["huggingface", "ctranslate2"])
def test_whispers_runtimes_write_a_shipped_name(tmp_path, speech, format):
    clip, terms = (
        next(speech.glob("LibriSpeech/*/19/198/19-198-0000.flac")),
        write(tmp_path / "list.txt", "Northanger\n"),
    )
    out = fedvox.export(
        "openai/whisper-tiny", out=tmp_path / "out", format=format, language="en", boost=terms
    )
    if format == "huggingface":
        text = transformers.pipeline("automatic-speech-recognition", str(out))(read_audio(clip))["text"]
    else:
        (text,) = run_example(out, clip)
        write(terms, "".join(f"Name{number}\n" for number in range(200)))
        with pytest.raises(FedvoxError, match="hotwords hold 223"):
            fedvox.export(
                "openai/whisper-tiny", out=tmp_path / "long", format=format, language="en", boost=terms
            )
    assert "Northanger" in text  # Without the list, it writes "North Hanger".
