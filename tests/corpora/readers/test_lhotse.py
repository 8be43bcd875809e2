import gzip

import pytest

from fedvox.errors import FedvoxError
from tests.corpus_builders import json_lines, levels, prepared, said, spans, write, write_call, write_clip


def recording(*sources, kind="file"):
    listed = [{"type": kind, "channels": channels, "source": source} for channels, source in sources]
    return {"id": "r", "sources": listed, "sampling_rate": 16000, "num_samples": 48000, "duration": 3}


def supervision(**changes):
    times = {"start": 0.5, "duration": 1, "channel": 0}
    return {"id": "s", "recording_id": "r", **times, "text": "YES", "speaker": "0036", **changes}


def cut(recorded):
    return {"start": 1, "duration": 2, "supervisions": [supervision()], "recording": recorded}


@pytest.mark.parametrize("source", ["", "my_recordings_dev.jsonl", "my_supervisions_dev.jsonl"])
def test_supervisions_find_their_recording_and_channel(tmp_path, source):
    clips = [str(write_clip(tmp_path / name, 3)) for name in ("left.wav", "right.wav")]
    folder = tmp_path / "data/manifests"
    write(folder / "my_recordings_dev.jsonl", json_lines(recording(([0], "left.wav"), ([1], "right.wav"))))
    rows = json_lines(supervision(), supervision(channel=1, speaker="b"), supervision(recording_id="gone"))
    write(folder / "my_supervisions_dev.jsonl", rows)
    splits, skipped = prepared(folder / source, tmp_path / "out")
    manifest = splits["my_supervisions_dev"]
    assert [(utterance.audio, utterance.speaker) for utterance in manifest] == [
        (clips[0], "0036"),
        (clips[1], "b"),
    ]
    assert (spans(manifest), skipped) == ([(0.5, 1), (0.5, 1)], {"missing audio": 1})


def test_cuts_add_their_start_and_those_that_are_not_plain_audio_are_skipped(tmp_path):
    write_clip(tmp_path / "a.wav", 3)
    plain = recording(([0], "a.wav"))
    rows = json_lines(
        cut(plain),
        cut({**plain, "transforms": [{"name": "Speed", "kwargs": {"factor": 1.1}}]}),
        cut(recording(([1], "a.wav"))),
        {"id": "m", "tracks": [{"cut": cut(plain)}], "type": "MixedCut"},
    )
    (tmp_path / "cuts.jsonl.gz").write_bytes(gzip.compress(rows.encode()))
    splits, skipped = prepared(tmp_path / "cuts.jsonl.gz", tmp_path / "out")
    assert (said(splits["cuts"]), spans(splits["cuts"])) == ([("0036", "yes")], [(1.5, 1)])
    reasons = ["transformed recording", "no such channel", "not a cut of one recording"]
    assert skipped == dict.fromkeys(reasons, 1)


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("cuts.jsonl", cut(recording(([0], "cat a.wav"), kind="command")), "line 1.*r comes from a command"),
        ("supervisions.jsonl", supervision(), "Put their recordings beside it"),
        ("cuts.jsonl.gz", {}, "Not a gzipped file"),
    ],
)
def test_what_cannot_be_read_is_refused(tmp_path, name, row, message):
    with pytest.raises(FedvoxError, match=message):
        prepared(write(tmp_path / name, json_lines(row)), tmp_path / "out")


def test_times_are_taken_back_through_the_transforms(tmp_path):
    chains = {
        "a": [("Resample", {}), ("Volume", {"factor": 2})],
        "b": [("Speed", {"factor": 1.1})],
        "c": [("New", {})],
    }
    rows = []
    for name, chain in chains.items():
        transforms = [{"name": kind, "kwargs": arguments} for kind, arguments in chain]
        rows.append(
            cut({**recording(([0], str(write_clip(tmp_path / f"{name}.wav", 3)))), "transforms": transforms})
        )
    splits, skipped = prepared(write(tmp_path / "cuts.jsonl", json_lines(*rows)), tmp_path / "out")
    assert (spans(splits["cuts"]), skipped) == ([(1.5, 1), (1.65, 1.1)], {"transformed recording": 1})


def test_channels_of_one_file_and_of_a_command_with_their_speakers_columns(tmp_path):
    write_call(tmp_path / "a.wav", 3)
    said_by = [supervision(channel=2, gender="f"), supervision(channel=3, custom={"age": 30, "other": 1})]
    piped = cut(recording(([0], "sox a.wav -t wav - remix 2"), kind="command")) | {"start": 0}
    rows = json_lines(cut(recording(([2, 3], "a.wav"))) | {"supervisions": said_by}, piped)
    manifest = prepared(write(tmp_path / "cuts.jsonl", rows), tmp_path / "out")[0]["cuts"]
    assert levels(manifest) == [0.25, 0.5, 0.5]
    assert [utterance.kept for utterance in manifest] == [{"gender": "f"}, {"age": 30}, {}]
