"""`prepare --untranscribed`, and manifests whose rows have no text."""

import numpy as np
import pytest
import soundfile

import fedvox
from fedvox import FedvoxError
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import manifest_path
from tests.corpus_builders import json_lines, prepared, said, write, write_clip

WITHOUT_TEXT = {
    "folders": {},
    "table": {"list.csv": "Our clips\nSpeaker;File\nann;ann/1.wav\n\nbob;bob/2.wav\n"},
    "blank cells": {"list.csv": "path,text,speaker\nann/1.wav,,ann\nbob/2.wav,-,bob\n"},
    "kaldi": {"wav.scp": "a ann/1.wav\nb bob/2.wav\n", "utt2spk": "a ann\nb bob\n"},
    "common voice": {"train.tsv": "client_id\tpath\tup_votes\nann\tann/1.wav\t0\nbob\tbob/2.wav\t0\n"},
    "metadata.csv": {"ann/metadata.csv": "file_name,speaker\n1.wav,ann\n../bob/2.wav,bob\n"},
    "metadata.jsonl": {
        "metadata.jsonl": json_lines(
            {"file_name": "ann/1.wav", "speaker": "ann"}, {"file_name": "bob/2.wav", "speaker": "bob"}
        )
    },
    "nemo": {
        "list.json": json_lines(
            {"audio_filepath": "ann/1.wav", "speaker": "ann"},
            {"audio_filepath": "bob/2.wav", "speaker": "bob", "text": None},
        )
    },
}
SOME_TEXT = {
    "folders": {"ann/1.txt": "Yes."},
    "table": {"list.csv": "path,text,speaker\nann/1.wav,Yes.,ann\nbob/2.wav,,bob\n"},
    "kaldi": WITHOUT_TEXT["kaldi"] | {"text": "a Yes.\n"},
}


def corpus(folder, files):
    write_clip(folder / "ann/1.wav")
    write_clip(folder / "bob/2.wav")
    for name, text in files.items():
        write(folder / name, text)
    return folder


@pytest.mark.parametrize("kind", WITHOUT_TEXT)
def test_audio_with_speakers_and_no_text_needs_the_flag(kind, tmp_path):
    source = corpus(tmp_path / "source", WITHOUT_TEXT[kind])
    with pytest.raises(FedvoxError, match="--untranscribed"):
        fedvox.prepare(source, tmp_path / "out")
    manifests, skipped = prepared(source, tmp_path / "out", untranscribed=True)
    (manifest,) = manifests.values()
    assert said(manifest) == [("ann", ""), ("bob", "")] and manifest.untranscribed.all() and not skipped


@pytest.mark.parametrize("kind", SOME_TEXT)
def test_rows_without_text_are_kept_only_with_the_flag(kind, tmp_path):
    source = corpus(tmp_path / "source", SOME_TEXT[kind])
    manifests, skipped = prepared(source, tmp_path / "without")
    assert [said(each) for each in manifests.values()] == [[("ann", "yes")]]
    assert skipped == {"blank transcript": 1}
    (summary,) = fedvox.prepare(source, tmp_path / "with", untranscribed=True).splits.values()
    assert said(Manifest(summary.path)) == [("ann", "yes"), ("bob", "")] and summary.untranscribed == 1
    again = fedvox.split(summary.path, tmp_path / "split", parts={"all": 100}).splits["all"]
    assert Manifest(again.path).untranscribed.tolist() == [False, True]


def test_a_clip_that_librispeech_has_no_line_for_keeps_its_reader(tmp_path):
    write(tmp_path / "part/7/1/7-1.trans.txt", "7-1-0 YES\n")
    for number in range(2):
        write_clip(tmp_path / f"part/7/1/7-1-{number}.flac")
    manifests, _ = prepared(tmp_path / "part", tmp_path / "out", untranscribed=True)
    assert said(manifests["part"]) == [("7", "yes"), ("7", "")]


def test_a_tag_is_a_transcript_and_one_recording_in_two_formats_counts_once(tmp_path):
    source = corpus(tmp_path / "source", {"ann/1.txt": "[noise]"})
    write_clip(source / "bob/2.flac")
    manifests, skipped = prepared(source, tmp_path / "out", untranscribed=True)
    assert said(manifests["source"]) == [("bob", "")] and skipped == {"blank transcript": 1, "duplicate": 1}


@pytest.mark.slow
def test_a_long_call_is_cut_between_words_and_each_side_stays_its_speakers(tmp_path):
    """It is longer than any clip may be. Bob speaks only in its last minute."""
    words, rate = Manifest(manifest_path("synthetic:users")), 16000
    call = np.random.default_rng(0).normal(0, 1e-4, (620 * rate, 2))
    starts = {"ann": np.arange(1, 618, 2.5), "bob": np.arange(560, 618, 2.5)}
    word = words[0].samples()
    for channel, times in enumerate(starts.values()):
        for start in (times * rate).astype(int):
            call[start : start + len(word), channel] += word
    soundfile.write(tmp_path / "call.wav", call, rate)
    soundfile.write(tmp_path / "muted.wav", np.zeros(40 * rate), rate)
    rows = "path,speaker,channel,age\ncall.wav,ann,0,30\ncall.wav,bob,1,60\nmuted.wav,eve,,\n"
    manifests, skipped = prepared(write(tmp_path / "calls.csv", rows), tmp_path / "out", untranscribed=True)
    assert skipped == {"silent audio": 1}
    for channel, (speaker, times) in enumerate(starts.items()):
        own = [each for each in manifests["calls"] if each.speaker == speaker]
        assert {(each.channel, each.kept["age"]) for each in own} == {(channel, ("30", "60")[channel])}
        begins, ends = np.array([(each.offset, each.offset + each.duration) for each in own]).T
        assert (
            (ends - begins).max() <= 28
            and (begins[1:] >= ends[:-1] - 1e-6).all()
            and begins[0] > times[0] - 4
        )
        assert all(
            ((begins <= start + 0.1) & (start + len(word) / rate - 0.1 <= ends)).any() for start in times
        )


def test_a_blank_text_alone_still_means_that_nothing_is_said(tmp_path):
    texts = [{"text": ""}, {"text": None}, {}, {"text": "", "untranscribed": True}]
    texts.append({"text": "since typed in", "untranscribed": True})
    rows = [{"audio_filepath": "a.wav", "duration": 1} | each for each in texts]
    manifest = Manifest(write(tmp_path / "rows.jsonl", json_lines(*rows)), to_label=True)
    assert manifest.untranscribed.tolist() == [False, True, True, True, False]
    assert manifest.blank.tolist() == [True, True, True, True, False]
    with pytest.raises(FedvoxError, match=r"line 2, key 'text'.*fedvox label"):
        Manifest(manifest.path)
