import json
import shutil
from collections import Counter
from dataclasses import replace

import pytest

from fedvox.errors import FedvoxError
from fedvox.manifest import fingerprint
from fedvox.manifest.index import Manifest, Utterance
from fedvox.manifest.writing import write_manifest
from tests.corpus_builders import json_lines, said, write, write_clip

ROW = {"audio_filepath": "a.wav", "text": "yes", "duration": 1}


@pytest.fixture
def utterances(tmp_path):
    clips = [str(write_clip(tmp_path / "home" / "clips" / f"{number}.wav")) for number in range(4)]
    return [
        Utterance(clips[0], "ab", 0.5, "0036"),
        Utterance(clips[1], "b b", 0.25, "36", 0.125, channel=1),
        Utterance(clips[2], "é", 0.5, kept={"age": 34, "site": "north"}),
        Utterance(clips[3], "a", 0.5, "0036"),
    ]


@pytest.fixture
def path(tmp_path, utterances):
    path = tmp_path / "home" / "manifests" / "train.jsonl"
    write_manifest(path, utterances, corpus="mine", language="es")
    return path


def test_what_is_written_is_read_back(path, utterances):
    manifest = Manifest(path)
    assert list(manifest) == utterances
    assert (manifest[-1], manifest[1:3]) == (utterances[-1], utterances[1:3])
    assert manifest.durations.tolist() == [0.5, 0.25, 0.5, 0.5]
    assert manifest.speakers == manifest.true_speakers == ["0036", "36"]
    assert (manifest.rows("0036").tolist(), manifest.rows("36").tolist()) == ([0, 3], [1])
    assert (manifest.unattributed, manifest.corpus, manifest.language, manifest.iid) == (
        1,
        "mine",
        "es",
        False,
    )
    assert manifest.characters == Counter("abb béa")


def test_every_line_has_nemos_keys_and_a_path_from_the_manifests_folder(path):
    for number, row in enumerate(map(json.loads, path.read_bytes().splitlines())):
        assert row["audio_filepath"] == f"../clips/{number}.wav"
        assert {"text", "duration"} <= set(row)


def test_rows_are_found_in_a_manifest_of_many_batches(tmp_path):
    write_manifest(tmp_path / "m.jsonl", (Utterance("/a.wav", "é" * n, 1, str(n % 7)) for n in range(1500)))
    manifest = Manifest(tmp_path / "m.jsonl")
    assert [len(manifest[row].text) for row in manifest.rows("3")] == list(range(3, 1500, 7))
    assert manifest.characters == {"é": sum(range(1500))}


def test_marks_survive_in_any_line_and_iid_survives_concatenation(tmp_path, path, utterances):
    reshuffled = [replace(utterance, true_speaker="ann") for utterance in utterances]
    write_manifest(tmp_path / "iid.jsonl", reshuffled, corpus="other", language="es", iid=True)
    last = (tmp_path / "iid.jsonl").read_text().splitlines()[-1]
    tail = Manifest(write(tmp_path / "tail.jsonl", last))
    assert (tail.iid, tail.corpus, tail.true_speakers) == (True, "other", ["ann"])
    both = Manifest(write(tmp_path / "both.jsonl", path.read_text() + last))
    assert (both.iid, both.corpus, both.language) == (True, None, "es")
    assert both.true_speakers == ["0036", "36", "ann"]


def test_another_tools_manifest_opens(tmp_path):
    rows = json_lines({**ROW, "text": "Don’t STOP!", "speaker": 7, "score": []}, {**ROW, "speaker": " "})
    manifest = Manifest(write(tmp_path / "m.json", "\ufeff\r\n" + rows.replace("\n", "\r\n\r\n")))
    assert said(manifest) == [("7", "don't stop"), (None, "yes")]
    assert manifest[0].audio == str(tmp_path / "a.wav")
    assert (manifest.corpus, manifest.language, manifest.characters["!"]) == (None, None, 0)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"audio_filepath": "a.wav", "te', "not a JSON object"),
        ("[1]", "not a JSON object"),
        (json.dumps({"audio_filepath": "a.wav", "duration": 1}), "'text'"),
        (json.dumps({**ROW, "audio_filepath": ""}), "'audio_filepath'"),
        (json.dumps({**ROW, "duration": float("nan")}), "'duration'"),
        (json.dumps({**ROW, "duration": -1}), "Give seconds"),
        (json.dumps({**ROW, "offset": -1}), "'offset'"),
        (json.dumps({**ROW, "speaker": True}), "'speaker"),
        (json.dumps({**ROW, "fedvox": 2}), "Upgrade"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(FedvoxError, match=rf"m\.jsonl, line 3.*{message}"):
        Manifest(write(tmp_path / "m.jsonl", json_lines(ROW) + "\n" + line))


def test_one_very_long_row_leaves_the_others_readable(tmp_path):
    rows = json_lines({**ROW, "duration": 1e9}, {**ROW, "text": "a" * 1_100_000}, ROW)
    manifest = Manifest(write(tmp_path / "m.jsonl", rows))
    assert (manifest.durations.tolist(), manifest.text_bytes.tolist()) == ([1e9, 1, 1], [3, 1_100_000, 3])
    with pytest.raises(FedvoxError, match="line 4 is longer than the limit of 32,000,000 bytes"):
        Manifest(write(tmp_path / "m.jsonl", rows + "x" * 32_000_001))


def test_channels_as_other_tools_name_them(tmp_path, caplog):
    stated = [0, "1", 1.0, "B", "left", [1], None, "BBC", [0, 1], -1]
    manifest = Manifest(write(tmp_path / "m.jsonl", json_lines(*({**ROW, "channel": one} for one in stated))))
    assert [utterance.channel for utterance in manifest] == [0, 1, 1, 1, 0, 1, None, None, None, None]
    assert "line 8: `channel` names no single channel" in caplog.text


def test_kept_columns_are_keys_of_the_row_and_no_part_of_the_fingerprint(path, utterances):
    before = Manifest(path).fingerprint()
    assert json.loads(path.read_bytes().splitlines()[2])["site"] == "north"
    write_manifest(path, [replace(utterance, kept={}) for utterance in utterances], language="es")
    assert Manifest(path).fingerprint() == before
    with pytest.raises(FedvoxError, match="uses the key 'speaker' itself"):
        write_manifest(path, [replace(utterances[0], kept={"speaker": "bob"})])


def test_an_empty_or_absent_manifest_is_refused(tmp_path):
    with pytest.raises(FedvoxError, match="holds no utterances"):
        Manifest(write(tmp_path / "m.jsonl", "\n"))
    with pytest.raises(FedvoxError, match="no manifest file"):
        Manifest(tmp_path)


def test_an_open_manifest_outlives_its_replacement(path, utterances):
    manifest = Manifest(path)
    write_manifest(path, utterances[2:])
    assert list(manifest) == utterances


def test_corpus_and_manifest_move_together(tmp_path, path):
    before = Manifest(path).fingerprint()
    shutil.copytree(tmp_path / "home", tmp_path / "else" / "where", copy_function=shutil.copy)
    shutil.rmtree(tmp_path / "home")
    assert Manifest(tmp_path / "else/where/manifests/train.jsonl").fingerprint() == before


def changed(before, path):
    return {name for name, digest in Manifest(path).fingerprint().items() if digest != before[name]}


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"text": "ba"}, "transcripts"),
        ({"speaker": "36"}, "speakers"),
        ({"duration": 0.4}, "durations"),
        ({"offset": 0.1}, "durations"),
        ({"channel": 0}, "audio"),
    ],
)
def test_the_fingerprint_names_what_changed(path, utterances, change, name):
    before = Manifest(path).fingerprint()
    write_manifest(path, [replace(utterances[0], **change), *utterances[1:]])
    assert changed(before, path) == {name}


@pytest.mark.parametrize(
    ("budget", "noticed"),
    [({}, [0, 1, 2, 3]), ({"BUDGET_FILES": 2}, [0, 2]), ({"BUDGET_BYTES": 30000}, [0, 3])],
)
def test_the_fingerprint_covers_content_within_its_budget_and_every_size(path, monkeypatch, budget, noticed):
    for name, value in budget.items():
        monkeypatch.setattr(fingerprint, name, value)
    for number, clip in enumerate(sorted(path.parents[1].glob("clips/*"))):
        before = Manifest(path).fingerprint()
        clip.write_bytes(clip.read_bytes()[:-2] + b"zz")
        assert changed(before, path) == ({"audio"} if number in noticed else set())
        before = Manifest(path).fingerprint()
        clip.write_bytes(clip.read_bytes() + b"zz")
        assert changed(before, path) == {"audio"}


def test_the_fingerprint_names_a_missing_file(tmp_path, path):
    (tmp_path / "home/clips/2.wav").unlink()
    with pytest.raises(FedvoxError, match=r"clips/2\.wav"):
        Manifest(path).fingerprint()


def test_past_its_budget_of_rows_the_fingerprint_looks_at_evenly_spaced_files(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "BUDGET_ROWS", 4)
    for row in (0, 3, 6, 9):
        (tmp_path / str(row)).write_text("audio")
    before = fingerprint.audio_digest(10, lambda row: str(tmp_path / str(row)))
    (tmp_path / "9").write_text("other")
    assert fingerprint.audio_digest(10, lambda row: str(tmp_path / str(row))) != before


def test_the_written_text_is_kept_unless_someone_has_corrected_the_text(tmp_path):
    rows = [
        {"text": "yes sir", "written": "Yes, Sir!"},
        {"text": "no sir", "written": "Yes, Sir!"},
        {"text": "No."},
    ]
    lines = [json.dumps({"audio_filepath": "a.wav", "duration": 1, **row}) for row in rows]
    (tmp_path / "m.jsonl").write_text("\n".join(lines))
    write_manifest(tmp_path / "copy.jsonl", Manifest(tmp_path / "m.jsonl"))
    found = [(each.text, each.written) for each in Manifest(tmp_path / "copy.jsonl")]
    assert found == [("yes sir", "Yes, Sir!"), ("no sir", None), ("no", "No.")]
