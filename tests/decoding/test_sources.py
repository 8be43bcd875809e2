import gzip
import json

import pytest

from fedvox import FedvoxError
from fedvox.decoding import sources
from fedvox.decoding.sources import read_sentences, read_terms

ROW = {"audio_filepath": "a.wav", "text": "my secret", "duration": 1}


def saved(folder, text, name="text.txt"):
    data = text.encode()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return folder / name


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("\ufeffIt’s 21 well-known CAFÉS.\r\n\r\n<s> Yes </s>", "en", "it's twenty one well known cafes|yes"),
        ("21 cafés", None, "21 cafés"),
        ("我爱 Python。", "zh", "我 爱 python"),
        ('"Play song.mp3, please": he said {twice}', "en", "play song mp3 please he said"),
    ],
)
def test_text_is_read_as_it_would_be_spoken(tmp_path, text, language, expected):
    assert "|".join(map(" ".join, read_sentences([saved(tmp_path, text)], language))) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("users.jsonl", json.dumps(ROW)),
        ("renamed.txt.gz", "\ufeff" + json.dumps(ROW)),
        ("appended.txt", "Public text.\n" * 100 + json.dumps(ROW)),
        ("indented.json", json.dumps([ROW], indent=2)),
        ("scored.txt", json.dumps({"reference": "my secret", "transcript": "my secret"})),
        ("train.tsv", "client_id\tpath\tsentence\nabc\ta.mp3\tMy secret."),
        ("table.txt", "text,path\nMy secret,clips/a.WAV"),
        ("text", "utterance-1 my secret"),
        ("19-198.trans.txt", "19-198-0000 MY SECRET"),
        ("transcripts.txt", "19_198_000000\tmy secret"),
        ("call.txt", "My secret."),
    ],
)
def test_transcripts_are_refused_by_their_content_or_their_place(tmp_path, name, text):
    for neighbour in ("wav.scp", "audio", "call.m4a"):
        saved(tmp_path, "", neighbour)
    with pytest.raises(FedvoxError, match="would leak") as refusal:
        list(read_sentences([saved(tmp_path, text, name)], "en"))
    assert "secret" not in str(refusal.value)


def test_terms_are_read_as_people_save_them(tmp_path):
    text = '\ufeffSiobhán\r\n\r\n  New   York ,,\r\n"AT&T"\r\n- Siobhán\r\n;;\r\n'
    assert read_terms(saved(tmp_path, text)) == ["Siobhán", "New York", "AT&T"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Ann\nBob, Cy", "line 2 is not one term"),
        ("Ann\t2.5", "line 1 is not one term"),
        ("word " * 30, "line 1 is not one term"),
        (json.dumps(ROW), "would leak"),
        ("\n \n", "has no terms"),
        ("A\0n\0n\0", "not UTF-8"),
    ],
)
def test_what_is_no_list_of_terms_is_refused(tmp_path, text, message):
    with pytest.raises(FedvoxError, match=message):
        read_terms(saved(tmp_path, text))


def test_the_limits_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MOST_WORDS", 2)
    monkeypatch.setattr(sources, "MOST_TERMS", 2)
    with pytest.raises(FedvoxError, match="line 3, the text passes the limit"):
        list(read_sentences([saved(tmp_path, "a\nb\nc")], None))
    with pytest.raises(FedvoxError, match="limit of 2 terms"):
        read_terms(tmp_path / "text.txt")
