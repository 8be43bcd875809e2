import pytest

from tests.corpus_builders import json_lines, prepared, spans, write, write_clip


@pytest.mark.parametrize(
    ("columns", "cells"), [("segment_start,segment_end", "0.1,0.4"), ("start_ms,dur_ms", "100,300")]
)
def test_other_names_for_a_segment(tmp_path, columns, cells):
    write_clip(tmp_path / "a.wav")
    table = write(tmp_path / "t.csv", f"path,text,{columns}\na.wav,yes,{cells}")
    assert spans(prepared(table, tmp_path / "out")[0]["t"]) == [(0.1, 0.3)]


def test_lhotse_transforms_that_leave_the_times_alone(tmp_path):
    write_clip(tmp_path / "a.wav")
    recording = {
        "id": "r",
        "sources": [{"type": "file", "channels": [0], "source": "a.wav"}],
        "transforms": [{"name": name} for name in ("Lowpass", "Compress", "Clipping")],
    }
    supervision = {"recording_id": "r", "start": 0.1, "duration": 0.3, "text": "yes"}
    cuts = write(tmp_path / "cuts.jsonl", json_lines({"recording": recording, "supervisions": [supervision]}))
    assert spans(prepared(cuts, tmp_path / "out")[0]["cuts"]) == [(0.1, 0.3)]
