import pytest

from fedvox.corpora.readers import find_listings
from tests.corpus_builders import prepared, said, write, write_clip


def test_lists_decide_the_split_whatever_the_audio_format(tmp_path):
    # By the hash rule these speakers are train, dev and test.
    for name in ("yes/00176480", "no/026290a7", "up/0c40e715"):
        write_clip(tmp_path / f"{name}_nohash_0.flac")
    write_clip(tmp_path / "_background_noise_/white_noise.wav")
    write(tmp_path / "validation_list.txt", "yes/00176480_nohash_0.wav\r\n\r\nyes/gone_nohash_0.wav\r\n")
    write(tmp_path / "testing_list.txt", "no/026290a7_nohash_0.wav\n")
    splits, skipped = prepared(tmp_path, tmp_path / "out")
    assert {name: said(split) for name, split in splits.items()} == {
        "train": [("0c40e715", "up")],
        "dev": [("00176480", "yes")],
        "test": [("026290a7", "no")],
    }
    assert skipped == {"missing audio": 1}

    write(tmp_path / "testing_list.txt", "")
    assert said(prepared(tmp_path, tmp_path / "again")[0]["test"]) == [("0c40e715", "up")]


@pytest.mark.slow
def test_the_real_corpus_splits_alike_with_and_without_its_lists(speech, tmp_path):
    splits, skipped = prepared(speech / "speech-commands", tmp_path / "out")
    counts = {name: (len(split), len(split.speakers)) for name, split in splits.items()}
    assert (counts, skipped) == ({"train": (9618, 1450), "dev": (1309, 188), "test": (1261, 184)}, {})
    for word in (speech / "speech-commands").glob("*/"):
        (tmp_path / word.name).symlink_to(word.resolve())
    by_hash = {
        listing.name: [entry.audio for entry in listing.entries] for listing in find_listings(tmp_path)
    }
    assert by_hash == {name: [utterance.audio for utterance in split] for name, split in splits.items()}
