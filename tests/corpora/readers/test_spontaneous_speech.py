import pytest

from tests.corpus_builders import prepared, said, write, write_clip


@pytest.mark.parametrize("source", ["", "sps/ss-corpus-cy.tsv"])
def test_rows_name_their_split_and_the_file_its_language(tmp_path, caplog, source):
    lines = ["client_id\taudio_file\tprompt\ttranscription\taccents\tlanguage\tsplit"]
    for number, split in enumerate(["train", "test", ""]):
        write_clip(tmp_path / f"sps/audios/{number}.mp3")
        lines.append(f"p{number}\t{number}.mp3\tWhy?\tie\tnorth\tWelsh\t{split}")
    write(tmp_path / "sps/ss-corpus-cy.tsv", "\n".join(lines))
    splits, _ = prepared(tmp_path / source, tmp_path / "out")
    assert {name: said(split) for name, split in splits.items()} == {
        "train": [("p0", "ie")],
        "test": [("p1", "ie")],
    }
    assert (splits["test"].language, splits["test"][0].kept) == ("cy", {"accent": "north"})
    assert "in no split (1)" in caplog.text
