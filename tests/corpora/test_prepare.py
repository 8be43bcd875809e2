import os

import numpy as np
import pytest
import soundfile

from fedvox.corpora.prepare import prepare
from fedvox.errors import FedvoxError
from fedvox.manifest.split import split
from tests.corpus_builders import json_lines, prepared, said, write, write_call, write_clip


def table(folder, *rows, name="train.csv"):
    write_clip(folder / "a.wav")
    return write(folder / name, "\n".join(["path,text,speaker", *rows]))


def test_unusable_utterances_are_skipped_counted_and_listed(tmp_path, caplog):
    write(tmp_path / "empty.wav", "")
    write(tmp_path / "junk.wav", "not audio")
    write_clip(tmp_path / "header.wav", 0)
    write_clip(tmp_path / "long.wav", 601, rate=1000)
    write_clip(tmp_path / "b.wav")
    bad = [f"{name}.wav,no,s" for name in ("empty", "junk", "header", "long", "gone", "a")]
    source = table(tmp_path, "a.wav,yes,s", *bad, "b.wav,?!,s", ",no,s", "b.wav,well, no,s")
    splits, skipped = prepared(source, tmp_path / "out")
    assert said(splits["train"]) == [("s", "yes")]
    assert skipped == {
        "empty audio": 2,
        "unreadable audio": 1,
        "longer than 600 s": 1,
        "missing audio": 2,
        "duplicate": 1,
        "blank transcript": 1,
        "more cells than the header": 1,
    }
    listed = (tmp_path / "out/train.skipped.txt").read_text().splitlines()
    assert (len(listed), listed[4]) == (9, f"{source}, line 7: missing audio: {tmp_path}/gone.wav")
    assert "train.skipped.txt" in caplog.text

    prepare(table(tmp_path, "a.wav,yes,s"), tmp_path / "out")
    assert not (tmp_path / "out/train.skipped.txt").exists()


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg", "opus"])
def test_a_truncated_clip_is_skipped(tmp_path, suffix):
    options = {"format": "OGG", "subtype": "OPUS"} if suffix == "opus" else {}
    write_clip(tmp_path / f"whole.{suffix}", 5, **options)
    cut = write_clip(tmp_path / f"cut.{suffix}", 5, **options)
    os.truncate(cut, cut.stat().st_size * 9 // 10)
    splits, skipped = prepared(table(tmp_path, f"whole.{suffix},yes,s", f"{cut.name},no,s"), tmp_path / "out")
    assert (splits["train"].durations.tolist(), skipped) == ([5], {"truncated audio": 1})


def test_a_wav_that_was_written_to_a_pipe_is_whole(tmp_path):
    content = write_clip(tmp_path / "piped.wav", 2).read_bytes()
    (tmp_path / "piped.wav").write_bytes(content[:40] + b"\xff\xff\xff\xff" + content[44:])
    splits, _ = prepared(table(tmp_path, "piped.wav,yes,s"), tmp_path / "out")
    assert splits["train"].durations.tolist() == [2]


def test_a_variable_rate_mp3_that_states_no_length_is_whole(tmp_path):
    path = tmp_path / "vbr.mp3"
    soundfile.write(path, np.r_[np.zeros(16000), np.random.default_rng(0).uniform(-0.5, 0.5, 32000)], 16000)
    path.write_bytes(path.read_bytes()[288:])  # Without its first frame, the Xing one.
    assert soundfile.info(path).duration > 4
    splits, _ = prepared(table(tmp_path, "vbr.mp3,yes,s"), tmp_path / "out")
    assert splits["train"].durations.tolist() == pytest.approx([3], abs=0.15)


def test_the_summary_gives_hours_and_the_spread_over_speakers(tmp_path, caplog):
    for name, seconds in {"b": 6, "c": 12, "d": 30, "e": 24}.items():
        write_clip(tmp_path / f"{name}.wav", seconds, rate=1000)
    source = table(tmp_path, "b.wav,one,ann", "c.wav,two,bob", "d.wav,three,bob", "e.wav,four,")
    summary = prepare(source, tmp_path / "out").splits["train"]
    assert (summary.utterances, summary.speakers, summary.unattributed, summary.hours) == (4, 2, 1, 0.02)
    spread = {"min": 0.1, "p10": 0.16, "median": 0.4, "p90": 0.64, "max": 0.7}
    assert summary.minutes_per_speaker == pytest.approx(spread)
    assert "1 of 4 utterances have no speaker" in caplog.text


@pytest.mark.parametrize(("language", "text"), [("en", "ete"), ("fr", "été"), (None, "été")])
def test_language_and_corpus_are_applied_and_recorded(tmp_path, language, text):
    splits, _ = prepared(table(tmp_path, "a.wav,Été,s"), tmp_path / "out", language=language, corpus="mine")
    manifest = splits["train"]
    assert (manifest[0].text, manifest.language, manifest.corpus) == (text, language, "mine")


def test_a_language_must_be_a_code(tmp_path):
    with pytest.raises(FedvoxError, match="'French' is not a language code"):
        prepare(table(tmp_path, "a.wav,oui,s"), tmp_path / "out", language="French")


def test_a_failure_keeps_every_earlier_manifest(tmp_path):
    corpus, out = tmp_path / "corpus", tmp_path / "out"
    table(corpus, "a.wav,yes,s", name="dev.csv")
    table(corpus, "a.wav,yes,s")
    prepare(corpus, out)
    before = {path: path.read_bytes() for path in out.iterdir()}

    table(corpus, "a.wav,changed,s", name="dev.csv")
    write(corpus / "train.csv", "path,text,start\na.wav,yes,soon")
    with pytest.raises(FedvoxError, match="line 2: cannot read 'soon'"):
        prepare(corpus, out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before

    with pytest.raises(FedvoxError, match=r"No usable utterance.*1 missing audio"):
        prepare(table(corpus, "gone.wav,yes,s"), out)
    assert {path: path.read_bytes() for path in out.glob("*.jsonl")} == before


def test_neither_the_source_nor_another_corpus_is_replaced(tmp_path):
    out = tmp_path / "out"
    prepare(table(tmp_path / "one", "a.wav,one,s"), out)
    write(out / "notes.jsonl", json_lines({"mine": 1}))
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(FedvoxError, match="already lists other recordings"):
        prepare(table(tmp_path / "two", "a.wav,two,s"), out)
    with pytest.raises(FedvoxError, match="Choose another --out"):
        prepare(out / "train.jsonl", out)
    with pytest.raises(FedvoxError, match="Choose another --out"):
        prepare(table(tmp_path / "one", "a.wav,one,s", name="notes.csv"), out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_the_source_folder_can_be_the_output_again_and_again(tmp_path):
    table(tmp_path, "a.wav,yes,s")
    assert prepare(tmp_path, tmp_path) == prepare(tmp_path, tmp_path)


def test_sources_that_are_absent_unknown_or_ambiguous_are_refused(tmp_path):
    with pytest.raises(FedvoxError, match="no file or folder"):
        prepare(tmp_path / "absent", tmp_path / "out")
    with pytest.raises(FedvoxError, match=r"Found no corpus.*Kaldi"):
        prepare(tmp_path, tmp_path / "out")
    table(tmp_path, "a.wav,yes,s")
    table(tmp_path, "a.wav,no,s", name="train.tsv")
    with pytest.raises(FedvoxError, match=r"train\.csv and .*train\.tsv would both become train\.jsonl"):
        prepare(tmp_path, tmp_path / "out")


def test_tags_for_what_is_not_speech_are_no_words(tmp_path):
    splits, _ = prepared(table(tmp_path, "a.wav,yes <COMMA> no [noise] <unk>,s"), tmp_path / "out")
    assert said(splits["train"]) == [("s", "yes no")]


def test_an_unquoted_comma_cannot_invent_a_speaker(tmp_path):
    for name in "abc":
        write_clip(tmp_path / f"{name}.wav")
    rows = "path,text,speaker,notes\na.wav,Yes, please,0036,\nb.wav,no,0036,\nc.wav,go,0036,"
    splits, skipped = prepared(write(tmp_path / "train.csv", rows), tmp_path / "out")
    assert (splits["train"].speakers, skipped) == (["0036"], {"more cells than the header": 1})


def test_foreign_letters_without_a_language_are_pointed_out(tmp_path, caplog):
    prepare(table(tmp_path, "a.wav,été,s"), tmp_path / "out", language="fr")
    assert "--language" not in caplog.text
    prepare(tmp_path / "train.csv", tmp_path / "out")
    assert "--language" in caplog.text


def test_only_clips_that_are_not_finite_are_skipped(tmp_path):
    soundfile.write(tmp_path / "nan.wav", np.r_[np.zeros(16000), np.nan], 16000, subtype="FLOAT")
    source = write(tmp_path / "t.csv", "path,text,start,end\nnan.wav,whole\nnan.wav,part,0,0.5")
    splits, skipped = prepared(source, tmp_path / "out")
    assert (said(splits["t"]), skipped) == ([(None, "part")], {"samples that are not finite": 1})


def test_kept_columns_and_channels_survive_split_and_a_second_prepare(tmp_path):
    write_call(tmp_path / "a.wav")
    rows = (
        "path,text,speaker,channel,Sex,Age,Mic Type,room,pay\na.wav,yes,ann,0,f,034,head,,9\na.wav,no,bob,1"
    )
    first, _ = prepared(write(tmp_path / "t.csv", rows), tmp_path / "one", keep=["mic_type", "room"])
    assert [each.kept for each in first["t"]] == [{"mic_type": "head", "age": "034", "gender": "f"}, {}]
    split(tmp_path / "one/t.jsonl", tmp_path / "two", parts={"all": 100})
    assert list(prepared(tmp_path / "two/all.jsonl", tmp_path / "three")[0]["all"]) == list(first["t"])


@pytest.mark.parametrize(("name", "message"), [("lang", "uses that key itself"), ("mic", "no column 'mic'")])
def test_a_column_that_cannot_be_kept_is_named(tmp_path, name, message):
    with pytest.raises(FedvoxError, match=message):
        prepare(table(tmp_path, "a.wav,yes,s"), tmp_path / "out", keep=[name])
    assert not list(tmp_path.glob("out/*"))
