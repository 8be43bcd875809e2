import pytest

from fedvox.errors import FedvoxError
from fedvox.manifest.index import Utterance
from fedvox.manifest.writing import write_manifest
from tests.corpus_builders import json_lines, levels, prepared, said, spans, write, write_call, write_clip


def test_whole_files_are_measured_and_segments_kept(tmp_path):
    write_clip(tmp_path / "a.wav", 2)
    rows = json_lines(
        {"audio_filepath": "a.wav", "text": "Yes!", "duration": 0.1, "speaker": "0036"},
        {"audio_filename": f"{tmp_path}/a.wav", "text": "no", "offset": 1, "duration": 0.5, "speaker_id": 7},
        {"audio_filepath": "a.wav", "text": None},
    )
    splits, skipped = prepared(write(tmp_path / "dev.json", rows), tmp_path / "out")
    assert said(splits["dev"]) == [("0036", "yes"), ("7", "no")]
    assert (spans(splits["dev"]), skipped) == ([(None, 2), (1, 0.5)], {"blank transcript": 1})


def test_preparing_a_reshuffled_manifest_keeps_its_marks(tmp_path):
    utterance = Utterance(str(write_clip(tmp_path / "a.wav")), "oui", 0.5, "iid-0", true_speaker="ann")
    write_manifest(tmp_path / "m.jsonl", [utterance], corpus="mine", language="fr", iid=True)
    manifest = prepared(tmp_path / "m.jsonl", tmp_path / "out")[0]["m"]
    assert (list(manifest), manifest.corpus, manifest.language) == ([utterance], "mine", "fr")
    assert manifest.iid


def test_a_broken_line_is_named(tmp_path):
    source = write(tmp_path / "m.json", json_lines({"audio_filepath": "a.wav"}) + '{"audio_filepath": "b')
    with pytest.raises(FedvoxError, match=r"m\.json, line 2 is not a JSON object"):
        prepared(source, tmp_path / "out")


def test_channels_and_only_the_columns_that_are_asked_for(tmp_path):
    row = {
        "audio_filepath": str(write_call(tmp_path / "a.wav")),
        "text": "yes",
        "age": 30,
        "mic": "x",
        "pay": 9,
    }
    source = write(tmp_path / "m.json", json_lines({**row, "channel": 0}, {**row, "channel_selector": 1}))
    manifest = prepared(source, tmp_path / "out", keep=["mic"])[0]["m"]
    assert (levels(manifest), manifest[0].kept) == ([0.25, 0.5], {"age": 30, "mic": "x"})
