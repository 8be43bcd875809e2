import pytest

from fedvox.errors import FedvoxError
from tests.corpus_builders import prepared, said, spans, write, write_clip


@pytest.fixture
def read(tmp_path):
    for name in "abc":
        write_clip(tmp_path / "w" / f"{name}.wav", 2)

    def read(text):
        splits, skipped = prepared(write(tmp_path / "mine.csv", text), tmp_path / "out")
        assert not skipped
        return splits["mine"]

    return read


@pytest.mark.parametrize(
    "text",
    [
        'path,text,speaker\nw/a.wav,"Yes, ""go""",0036\nw/b.wav,NA,null\n',
        "\ufeffPath;Text;Speaker;;\r\nw\\a.wav;Yes, go;0036;;\r\n;;;;\r\n\r\nw\\b.wav;NA;null;;",
        "sep=;\nMy recordings;;\n\nSpeaker ID;File name;Transcript\n0036;w/a.wav;yes go\nnull;w/b.wav;NA",
        'path, text, speaker\rw/a.wav, "yes, go", 0036 \rw/b.wav, NA, null',
        '"path"\t"text"\t"speaker"\n"w/a.wav"\t"yes go"\t"0036"\n"w/b.wav"\t"NA"\t"null"',
        'path\ttext\tspeaker\tnote\nw/a.wav\t"yes go\t0036\tposh"\nw/b.wav\tNA\tnull\t',
        "path|text|speaker\nw/a.wav|yes go|0036\nw/b.wav|NA|null",
        'path,text,speaker\nw/a.wav,"yes\n\ngo",0036\nw/b.wav,NA,null',
        'text,speaker,path\n"yes,,\ngo",0036,w/a.wav\nNA,null,w/b.wav',
        'path,speaker,text\nw/a.wav,0036,"yes\n, go,"\nw/b.wav,null,NA',
        'path,speaker,text\nw/a.wav,0036,"yes go\nw/b.wav,null,NA"',
        'path,text,speaker\nw/a.wav,"yes go,0036\n\nw/b.wav,NA,null',
        'path,text,speaker\nw/a.wav,"Yes" go,0036\nw/b.wav,NA,null',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert said(read(text)) == [("0036", "yes go"), ("null", "na")]


def test_segments_by_end_or_by_duration(read):
    manifest = read("path;text;start;end;duration\nw/a.wav;a;0,5;1,25;\nw/a.wav;b;1.5;;0.25\nw/b.wav;c;;;9")
    assert spans(manifest) == [(0.5, 0.75), (1.5, 0.25), (None, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("w/a.wav,yes,ann", "needs a header"),
        ("path,text,speaker\n", "it lists none"),
        ("path,text,Text\nw/a.wav,yes,no", "two columns 'text'"),
        ("path,text,start,end\nw/a.wav,yes,,1", "line 2 has an end but no start"),
        ("path;text;start\nw/a.wav;yes;1,250", "line 2: cannot read '1,250'"),
        ("path;text;start_ms\nw/a.wav;yes;1.250", "cannot read '1.250'.*milliseconds"),
        ("path,text,start\nw/a.wav,yes,0:00:01:12", "cannot read '0:00:01:12'"),
        ("path,text,start_sample,end_sample\nw/a.wav,yes,0,8000", "unit of the column 'startsample'"),
        pytest.param('path,text\nw/a.wav,"' + "a\n" * 101, "line 2 opens a quoted cell", id="unclosed"),
        pytest.param("path,text\nw/a.wav," + "a" * 1_000_000, "line 2 is longer than", id="long"),
    ],
)
def test_what_cannot_be_understood_is_refused(read, text, message):
    with pytest.raises(FedvoxError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_with_the_cure(tmp_path, encoding):
    (tmp_path / "mine.csv").write_text("path,text\na.wav,été", encoding=encoding)
    with pytest.raises(FedvoxError, match=r"mine\.csv is not UTF-8.*Save it as"):
        prepared(tmp_path / "mine.csv", tmp_path / "out")


@pytest.mark.parametrize(
    ("columns", "times"),
    [
        ("start_ms;end_ms", "500;1750"),
        ("Start (ms);Duration (ms)", "500.0;1\xa0250"),
        ("start_sec;duration_ms", "0.5;1250"),
        ("start;end", "00:00:00,500;00:00:01,750"),
        ("begin;end", "0:00.5;0:01.75"),
        ("start;end", "500 ms;1.75s"),
        ("onset;offset", "0.5;1.75"),
    ],
)
def test_times_in_any_unit(read, columns, times):
    assert spans(read(f"path;text;{columns}\nw/a.wav;yes;{times}")) == [(0.5, 1.25)]


def test_milliseconds_under_a_plain_name_are_pointed_out(read, caplog):
    with pytest.raises(FedvoxError, match="outside its recording"):
        read("path,text,start,end\nw/a.wav,yes,0,1800")
    assert "start_ms and end_ms" in caplog.text
