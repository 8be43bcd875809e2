import datetime
import json
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedvox import FedvoxError
from tests.corpus_builders import prepared, said, spans, write, write_clip


def shard(path, rows, features=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), path)


def test_a_hub_dataset_gives_its_splits_with_the_embedded_audio(tmp_path):
    names = ["train-00000-of-00002-9a1f", "train-00001-of-00002-77b0", "test/0000"]
    for number, name in enumerate(names, 1):
        audio = {"bytes": write_clip(tmp_path / "a.flac", number).read_bytes(), "path": "../../escape.flac"}
        row = {"file": "/gone/a.flac", "audio": audio, "text": "Yes.", "speaker_id": number, "gender": 1}
        row |= {"begin_time": 500.0, "end_time": 501.0, "locale": "fr"}
        shard(
            tmp_path / f"hub/{'data/' * (number < 3)}{name}.parquet", [row], {"gender": {"names": ["m", "f"]}}
        )
    for _ in range(2):  # The second time, it finds the audio written already.
        manifests, skipped = prepared(tmp_path / "hub", tmp_path / "out")
    assert said(manifests["train"]) == [("1", "yes"), ("2", "yes")] and not skipped
    (row,) = manifests["test"]
    assert (len(row.samples()), row.kept, row.language) == (48000, {"gender": "f"}, "fr")
    assert row.audio.startswith(str(tmp_path / "out/audio"))


def test_parquet_with_samples_or_with_paths(tmp_path):
    write_clip(tmp_path / "a.wav")
    shard(tmp_path / "paths.parquet", [{"path": "a.wav", "said": "no"}])
    shard(
        tmp_path / "arrays.parquet", [{"audio": {"array": [0.25] * 800, "sampling_rate": 8000}, "said": "no"}]
    )
    for name, seconds in (("paths", 0.5), ("arrays", 0.1)):
        manifests, _ = prepared(tmp_path / f"{name}.parquet", tmp_path / "out", columns={"text": "said"})
        assert (said(manifests[name]), spans(manifests[name])) == ([(None, "no")], [(None, seconds)])


@pytest.mark.parametrize(
    ("name", "message"),
    [("train.parquet", "git lfs pull"), ("t.xlsx", "as a workbook"), ("t.ods", "as a workbook")],
)
def test_a_file_that_is_not_what_its_name_says_is_refused(tmp_path, name, message):
    with pytest.raises(FedvoxError, match=message):
        prepared(write(tmp_path / name, "version https://git-lfs.github.com/spec/v1\n"), tmp_path / "out")


def test_an_excel_sheet_reads_as_it_is_shown(tmp_path):
    write_clip(tmp_path / "a.wav", 5)
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Visits")
    for row in (["Clinic"], [], [None, "File", "Said", "Patient no.", "Start", "End"]):
        sheet.append(row)
    sheet.append([None, "a.wav", "Yes.", 36, 0, 1.5])
    sheet.append([None, "a.wav", 42, None, datetime.time(0, 0, 2), datetime.timedelta(seconds=3)])
    sheet.append([None, "a.wav", "No.", "007", 4, 5])
    sheet["D4"].number_format = "0000"
    sheet.merge_cells("D4:D5")
    book.save(tmp_path / "t.xlsx")
    manifests, _ = prepared(tmp_path, tmp_path / "out", columns={"text": "said", "speaker": "Patient no."})
    assert said(manifests["t"]) == [("0036", "yes"), ("0036", "42"), ("007", "no")]
    assert spans(manifests["t"]) == [(0, 1.5), (2, 1), (4, 1)]


def test_an_opendocument_sheet(tmp_path):
    write_clip(tmp_path / "a.wav")
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = [("path", "text", "speaker"), ("a.wav", "Yes.", "0036")]
    body = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in rows)
    # The number 36, in a format that shows its zeros
    body = body.replace('"string"><text:p>0036', '"float" office:value="36"><text:p>0036')
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        file.writestr(
            "content.xml",
            f'<content><table:table table:name="S">{body}</table:table></content>',
        )
    assert said(prepared(tmp_path / "t.ods", tmp_path / "out")[0]["t"]) == [("0036", "yes")]


def test_a_named_column_wins_over_the_one_that_would_be_guessed(tmp_path):
    write_clip(tmp_path / "a.wav", 2)
    table = write(tmp_path / "t.csv", "Datei;text;speaker;#;From (ms);start\na.wav;yes;typist;0036;500;9\n")
    columns = {"path": "Datei", "speaker": "#", "start": "from (MS)"}
    (row,) = prepared(table, tmp_path / "out", columns=columns, keep=["#"])[0]["t"]
    assert (row.speaker, row.offset, row.kept) == ("0036", 0.5, {"#": "0036"})
    for wrong, message in (
        ({"speaker": "Patient"}, "has a column 'Patient'.*'Datei'"),
        ({"speker": "#"}, "mean 'speaker'"),
    ):
        with pytest.raises(FedvoxError, match=message):
            prepared(table, tmp_path / "out", columns={"path": "Datei"} | wrong)


@pytest.mark.parametrize("table", ["file,speaker\na.wav,ann\n", "file,transcript,speaker\na.wav,a.txt,ann\n"])
def test_a_table_may_leave_the_text_to_a_file(tmp_path, table):
    write_clip(tmp_path / "a.wav")
    write(tmp_path / "a.txt", "Yes.")
    assert said(prepared(write(tmp_path / "t.csv", table), tmp_path / "out")[0]["t"]) == [("ann", "yes")]
