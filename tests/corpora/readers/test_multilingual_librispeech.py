import pytest

from tests.corpus_builders import prepared, said, write, write_clip


@pytest.mark.parametrize("source", ["", "mls_polish_opus", "mls_polish_opus/dev"])
def test_speakers_language_and_gender_from_any_level(tmp_path, source):
    corpus = tmp_path / "mls_polish_opus"
    write(corpus / "metainfo.txt", " SPEAKER | GENDER | PARTITION\n 12 |   F   | dev\n")
    write(corpus / "dev/transcripts.txt", "12_77_000000\tżółw\n12_77_000001\tgone\n")
    write_clip(corpus / "dev/audio/12/77/12_77_000000.opus", format="OGG", subtype="OPUS")
    splits, skipped = prepared(tmp_path / source, tmp_path / "out")
    assert (said(splits["dev"]), splits["dev"].language) == ([("12", "żółw")], "pl")
    assert (splits["dev"][0].kept, skipped) == ({"gender": "F"}, {"missing audio": 1})
