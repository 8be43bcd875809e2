from fedvox.manifest.index import Manifest
from fedvox.manifest.split import split
from tests.corpus_builders import json_lines, levels, prepared, write, write_call

ROW = {"audio_filepath": "call.wav", "duration": 1, "text": "yes", "speaker": "ann"}


def test_a_machine_label_stays_marked_through_prepare_and_split(tmp_path):
    write_call(tmp_path / "call.wav")
    source = write(tmp_path / "rows.jsonl", json_lines(ROW | {"label_by": "teacher"}))
    split(prepared(source, tmp_path / "out")[0]["rows"].path, tmp_path, parts={"all": 100})
    [utterance] = Manifest(tmp_path / "all.jsonl")
    assert (utterance.label_by, utterance.kept) == ("teacher", {})


def test_a_channel_selector_counts_in_a_manifest_that_was_never_prepared(tmp_path):
    write_call(tmp_path / "call.wav")
    rows = (ROW | {"channel_selector": channel} for channel in (0, 1, "average"))
    manifest = Manifest(write(tmp_path / "rows.jsonl", json_lines(*rows)))
    assert (levels(manifest), manifest[0].kept) == ([0.25, 0.5, 0.375], {})
