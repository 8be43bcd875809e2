import json

import av
import numpy as np
import pytest

from fedvox.decoding.timing import Word
from fedvox.decoding.transcript import Transcript


def cues(transcript, path):
    """(start, end, text) as FFmpeg reads and styles them."""
    path.write_text(transcript)
    with av.open(path) as file:
        return [
            (float(each.pts * each.time_base), float((each.pts + each.duration) * each.time_base), text)
            for each in file.demux()
            if each.size
            for text in [subtitle.ass.decode().split(",", 8)[8] for subtitle in each.decode()]
        ]


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_a_player_reads_every_word_in_cues_that_fit_and_never_overlap(tmp_path, format):
    rng = np.random.default_rng(0)
    edges = 3590 + np.round(rng.choice([0, 0.1, 0.3, 1], 600, p=[0.4, 0.3, 0.27, 0.03]).cumsum(), 2)
    texts = rng.choice(["a", "straße", "considerably", "end.", "well,"], 300)
    words = [
        Word(text, *times) for text, times in zip(texts.tolist(), edges.reshape(-1, 2).tolist(), strict=True)
    ]
    transcript = Transcript.of(words, edges[-1], format)
    starts, ends, shown = zip(*cues(transcript, tmp_path / f"a.{format}"), strict=True)
    assert " ".join(shown).replace("\\N", " ") == transcript.text == " ".join(texts)
    assert starts == pytest.approx([each.start for each in transcript.segments], abs=0.005)
    assert all(0 < end - start <= 7 for start, end in zip(starts, ends, strict=True))
    assert all(end <= start for end, start in zip(ends, starts[1:], strict=False))
    assert all(len(lines := text.split("\\N")) <= 2 and max(map(len, lines)) <= 42 for text in shown)


@pytest.mark.parametrize(("format", "shown"), [("srt", "＜i＞ --＞ R&D ｛＼an8｝"), ("vtt", "<i> --> R&D")])
def test_markup_in_a_transcript_stays_text(tmp_path, format, shown):
    words = [Word(text, 0, 1) for text in ("<i>", "-->", "R&D", "{\\an8}")]
    ((_, _, text),) = cues(Transcript.of(words, 1, format), tmp_path / f"a.{format}")
    assert text.startswith(shown) and "{\\an8}" not in text


def test_segments_end_at_sentences_and_pauses_but_not_at_a_title():
    said = ["Mr.", "Brown", "came", "home.", "Then", "rain"]
    words = [Word(text, at, at + 0.5) for at, text in zip([0, 1, 2, 3, 4, 9], said, strict=True)]
    found = json.loads(Transcript.of(words, 10, "json"))
    assert [tuple(each.values()) for each in found["segments"]] == [
        ("Mr. Brown came home.", 0, 3.5),
        ("Then", 4, 4.5),
        ("rain", 9, 9.5),
    ]
    assert found["words"][1] == {"word": "Brown", "start": 1, "end": 1.5}


def test_no_words_make_empty_files_of_each_format():
    assert [Transcript.of([], 1, format) for format in ("txt", "srt", "vtt")] == ["", "", "WEBVTT\n"]
