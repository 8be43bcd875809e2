import pytest

from tests.corpus_builders import prepared, said, write, write_clip


@pytest.mark.parametrize("source", ["", "LibriSpeech", "LibriSpeech/dev-clean"])
def test_from_any_level_with_clips_missing_converted_or_untranscribed(tmp_path, source):
    chapter = tmp_path / "LibriSpeech/dev-clean/19/198"
    write(chapter / "19-198.trans.txt", "19-198-0000 CARRY ON\n19-198-0001 CONVERTED\n19-198-0002 GONE\n")
    write(tmp_path / "LibriSpeech/SPEAKERS.TXT", ";ID  |SEX| SUBSET\n19   | F | dev-clean | 25.19 | K\n")
    for name in ("19-198-0000.flac", "19-198-0001.wav", "19-198-0003.flac"):
        write_clip(chapter / name)
    splits, skipped = prepared(tmp_path / source, tmp_path / "out")
    assert said(splits["dev-clean"]) == [("19", "carry on"), ("19", "converted")]
    assert splits["dev-clean"][0].kept == {"gender": "F"}
    assert skipped == {"missing audio": 1, "blank transcript": 1}


def test_the_real_corpus(speech, tmp_path):
    splits, skipped = prepared(speech / "LibriSpeech", tmp_path)
    manifest = splits["train-clean-5"]
    assert (len(manifest), len(manifest.speakers), manifest.corpus, skipped) == (56, 28, "librispeech", {})
    assert manifest[manifest.rows("19")[0]].text == "northanger abbey"
