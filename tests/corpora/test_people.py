import pytest

from fedvox import FedvoxError, prepare
from fedvox.manifest.grouping import group_rows
from fedvox.manifest.index import Manifest
from tests.corpus_builders import prepared, said, write, write_clip


def visits(folder, *names):
    for name in names:
        write_clip(folder / f"{name}.wav", 5)
        cues = "1\n00:00:01,000 --> 00:00:02,000\nDoctor: Hello.\n\n"
        cues += "2\n00:00:03,000 --> 00:00:04,000\nPatient: Hi.\n"
        write(folder / f"{name}.srt", cues)
    return folder


def speakers(folder, **options):
    (manifest,) = prepared(folder, folder.with_name("out"), **options)[0].values()
    return [speaker for speaker, _ in said(manifest)]


def test_in_one_recording_a_role_is_that_recordings_own(tmp_path):
    assert speakers(visits(tmp_path / "corpus", "a")) == ["a/Doctor", "a/Patient"]


def test_roles_in_several_recordings_are_refused_until_the_form_is_filled_in(tmp_path):
    folder, form = visits(tmp_path / "corpus", "a", "=b"), tmp_path / "out/speakers.csv"
    with pytest.raises(FedvoxError, match=r"by role \(Doctor, Patient\).*--speakers .*speakers\.csv"):
        speakers(folder)
    assert not list(form.parent.glob("*.jsonl"))
    header, *rows = form.read_text("utf-8").splitlines()
    assert rows[0] == "./=b.wav,Doctor,"
    for people in (["lee", "0036", "lee", ""], ["lee", "0036", "lee", "0037"]):
        filled = "\n".join([header, *map(str.__add__, rows, people)])
        write(form, filled)
        if people[-1]:
            assert speakers(folder, speakers=form) == people
        else:
            with pytest.raises(FedvoxError, match=r"who is Patient in .*a\.wav"):
                speakers(folder, speakers=form)
        assert form.read_text("utf-8") == filled


@pytest.mark.parametrize(
    ("table", "columns", "expected"),
    [
        ("File,Doctor,Patient no.\na.wav,lee,0036\nB,lee,0037\n", {}, "lee 0036 lee 0037"),
        (
            "File,Doctor,Patient no.\na,lee,0036\nb,lee,0037\n",
            {"speaker": "Patient no."},
            "lee 0036 lee 0037",
        ),
        ("recording,role,speaker\n,doctor,-\na,patient,0036\nb,patient,0036\n", {}, "0036 0036"),
    ],
)
def test_a_teams_own_sheet_says_who_is_who(tmp_path, table, columns, expected):
    folder, table = visits(tmp_path / "corpus", "a", "b"), write(tmp_path / "who.csv", table)
    assert speakers(folder, speakers=table, columns=columns) == expected.split()


def test_a_table_of_people_is_joined_by_id_as_text(tmp_path, caplog):
    for name in "abc":
        write_clip(tmp_path / f"{name}.wav")
    corpus = write(tmp_path / "t.csv", "path,text,speaker\na.wav,x,0036\nb.wav,x,0037\nc.wav,x,ann\n")
    people = write(
        tmp_path / "people.csv", "People\n\nID;Sex;Ward;lang\n0036;f;East;de\n37;m;West;\nann;f;West;\n"
    )
    result = prepare(corpus, tmp_path / "out", speakers=people)
    manifest = Manifest(result.splits["t"].path)
    assert manifest[0].kept == {"gender": "f", "Ward": "East", "speaker_lang": "de"}
    assert {ward: rows.tolist() for ward, rows in group_rows(manifest, "ward").items()} == {
        "East": [0],
        "West": [2],
        "(not given)": [1],
    }
    assert (result.unmatched_speakers.not_in_table, result.unmatched_speakers.not_in_corpus) == (
        ["0037"],
        ["37"],
    )
    assert "37 is not 0037" in caplog.text
    for content, message in (
        ("id,age\nann,3\nann,4\n", "line 3 gives ann a second"),
        ("a,b\n", "--column speaker="),
    ):
        with pytest.raises(FedvoxError, match=message):
            prepare(corpus, tmp_path / "out", speakers=write(people, content))
