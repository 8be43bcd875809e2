import pytest

from fedvox.errors import FedvoxError
from tests.corpus_builders import json_lines, prepared, said, write, write_clip

ROWS = [
    {"file_name": f"data/{split}/a.wav", "transcription": split, "speaker_id": 7}
    for split in ("train", "test")
]


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.jsonl": json_lines(*ROWS)},
        {"metadata.csv": "file_name,text,speaker\n./data/train/a.wav,train,7\ndata\\test\\a.wav,test,7"},
        {
            "data/train/metadata.csv": "file_name,sentence,speaker_id\na.wav,train,7",
            "data/test/metadata.jsonl": json_lines({"file_name": "a.wav", "text": "test", "speaker": "7"}),
        },
    ],
)
def test_folders_name_the_splits(tmp_path, files):
    source = tmp_path / "dev"  # The folders down to the corpus are no splits of it.
    for row in ROWS:
        write_clip(source / row["file_name"])
    for name, text in files.items():
        write(source / name, text)
    splits, _ = prepared(source, tmp_path / "out")
    assert {name: said(split) for name, split in splits.items()} == {
        "train": [("7", "train")],
        "test": [("7", "test")],
    }


def test_without_speakers_it_says_how_to_give_them(tmp_path, caplog):
    write_clip(tmp_path / "ann/a.wav")
    write(tmp_path / "metadata.jsonl", json_lines({"file_name": "ann/a.wav", "text": "yes", "accent": "x"}))
    [utterance] = prepared(tmp_path, tmp_path / "out")[0]["metadata"]
    assert (utterance.speaker, utterance.kept) == (None, {"accent": "x"})
    assert "Give each row a `speaker`" in caplog.text


def test_two_languages_are_not_merged(tmp_path):
    for language in ("en", "fr"):
        write(tmp_path / language / "train/metadata.csv", "file_name,text\na.wav,yes")
    with pytest.raises(FedvoxError, match=r"would both become train\.jsonl"):
        prepared(tmp_path, tmp_path / "out")
