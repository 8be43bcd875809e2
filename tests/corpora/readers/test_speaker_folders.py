import pytest

from tests.corpus_builders import prepared, said, write, write_clip


def pairs(folder, *stems):
    for stem in stems:
        write_clip(folder / f"{stem}.wav")
        write(folder / f"{stem}.txt", "\ufeffYes,\r\nplease.\r\n")
    return folder


@pytest.mark.parametrize(
    ("stems", "speakers"),
    [
        (["ann/1", "dev/1"], {"mine": ["ann", "dev"]}),
        (["wavs/ann/monday/1", "wavs/ann/tuesday/1"], {"mine": ["ann", "ann"]}),
        (["train/ann/1", "test/bob/1"], {"train": ["ann"], "test": ["bob"]}),
        (["1", "audio/2"], {"mine": [None, None]}),
    ],
)
def test_the_uppermost_folder_that_can_be_a_person_is_the_speaker(tmp_path, caplog, stems, speakers):
    splits, _ = prepared(pairs(tmp_path / "mine", *stems), tmp_path / "out")
    expected = {name: [(speaker, "yes please") for speaker in each] for name, each in speakers.items()}
    assert {name: said(split) for name, split in splits.items()} == expected
    assert ("in a folder of their own" in caplog.text) == (stems[0] == "1")


def test_halves_of_pairs_are_counted(tmp_path):
    folder = pairs(tmp_path / "mine", "ann/1")
    for name in ("1.flac", "2.wav", "._1.wav"):
        write_clip(folder / "ann" / name)
    write(folder / "ann/3.txt", "no")
    _, skipped = prepared(folder, tmp_path / "out")
    assert skipped == {"duplicate": 1, "blank transcript": 1, "missing audio": 1}
