import openpyxl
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


def talk(folder, name, *texts):
    write_clip(folder / f"{name}.wav", 9)
    cues = (f"00:00:0{2 * at},000 --> 00:00:0{2 * at + 1},000\n{text}\n" for at, text in enumerate(texts))
    write(folder / f"{name}.srt", "\n".join(cues))


def test_one_name_in_several_spellings_is_one_person(tmp_path):
    talk(folder := tmp_path / "corpus", "a", "Dr. Lee: Hello.", "Ann: Hi.")
    talk(folder, "ann/b", "DR LEE: Hello.", "ANN: Hi.")
    with pytest.raises(FedvoxError, match=r"a\.wav names Ann, who may be"):
        speakers(folder)
    table = write(tmp_path / "who.csv", "label,speaker\nAnn,ann\n")
    assert speakers(folder, speakers=table) == ["Dr. Lee", "ann", "Dr. Lee", "ann"]


@pytest.mark.parametrize(
    ("name", "label", "message"), [("b", "Doctor", "who is Doctor"), ("lee/b", "Dr Lee", "names Dr Lee")]
)
def test_a_label_that_may_be_the_speaker_of_another_recording_is_refused(tmp_path, name, label, message):
    talk(folder := tmp_path / "corpus", "lee/a", "Hello.")
    talk(folder, name, f"{label}: Hello.", "Ann: Hi.")
    with pytest.raises(FedvoxError, match=message):
        speakers(folder)
    table = write(tmp_path / "who.csv", f"label,speaker\n{label},lee\n")
    assert sorted(speakers(folder, speakers=table)) == ["Ann", "lee", "lee"]


def test_a_diarisers_numbers_are_roles_in_stm_too(tmp_path):
    for name in "ab":
        write_clip(tmp_path / f"corpus/{name}.wav", 2)
    write(tmp_path / "corpus/all.stm", "a 1 SPEAKER_00 0 1 hello\nb 1 SPEAKER_00 0 1 hi\n")
    with pytest.raises(FedvoxError, match=r"by role \(SPEAKER_00\)"):
        speakers(tmp_path / "corpus")


def test_a_recording_that_is_left_out_is_left_out_under_every_label(tmp_path):
    for name in "ab":
        talk(folder := tmp_path / "corpus", name, "Ann: Hello.", f"Bob {name.upper()}: Hi.")
    table = write(tmp_path / "who.csv", "recording,speaker\na.wav,-\n")
    assert speakers(folder, speakers=table) == ["Ann", "Bob B"]


def test_one_workbook_may_list_both_the_recordings_and_the_people(tmp_path):
    write_clip(tmp_path / "a.wav", 5)
    book = openpyxl.Workbook()
    for row in (["file", "text", "speaker", "start"], ["a.wav", "x", "ann", 1], ["a.wav", "y", "bob", 3]):
        book.active.append(row)
    people = book.create_sheet("People")
    for row in (["speaker", "age"], ["ann", 41], ["bob", 52]):
        people.append(row)
    book.save(path := tmp_path / "t.xlsx")
    manifest = prepared(path, tmp_path / "out", speakers=path)[0]["t"]
    assert [row.kept for row in manifest] == [{"age": "41"}, {"age": "52"}]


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
