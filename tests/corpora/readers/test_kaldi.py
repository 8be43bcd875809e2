import pytest

from fedvox.errors import FedvoxError
from tests.corpus_builders import levels, prepared, said, spans, write, write_call, write_clip


@pytest.fixture
def read(tmp_path):
    write_clip(tmp_path / "my audio/r.wav", 3)

    def read(**files):
        for name, text in {"wav.scp": "r my audio/r.wav", "text": "r YES", **files}.items():
            write(tmp_path / "data/train" / name, text)
        splits, skipped = prepared(tmp_path / "data/train", tmp_path / "out")
        return splits["train"], skipped

    return read


def test_segments(read):
    manifest, skipped = read(
        segments="a r 0 1.5\nb r 1.5 -1\nc r 2.5 3.25\nd r 2 9\ne r 2 1\nf gone 0 1\ng r 1 2\n",
        text="a ONE [noise]\r\n\r\nb\t<UNK> TWO\nc THREE\nd LATE\ne BACKWARDS\nf GONE\na ONE\nh UNCUT",
        utt2spk="a 0036\nb 36\n",
    )
    assert said(manifest) == [("0036", "one"), ("36", "two"), (None, "three")]
    assert spans(manifest) == [(0, 1.5), (1.5, 1.5), (2.5, 0.5)]
    assert skipped == {
        "segment outside its recording": 2,
        "missing audio": 2,
        "duplicate": 1,
        "blank transcript": 1,
    }


def test_utterances_listed_as_their_own_speakers_have_none(read):
    manifest, _ = read(segments="a r 0 1\nb r 1 2", text="a ONE\nb TWO", utt2spk="a a\nb b")
    assert manifest.unattributed == 2


def test_a_pipe_is_refused_by_name_and_not_run(read, tmp_path):
    with pytest.raises(FedvoxError, match=r"wav\.scp: r is a shell pipe"):
        read(**{"wav.scp": f"r touch {tmp_path}/ran |"})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"utt2spk": "r ann\nr bob"}, "utt2spk, line 2 gives r a second"),
        ({"segments": "r r 0,5 1"}, "segments: cannot read 'r r 0,5 1'"),
        ({"segments": "r r 0 1 -1"}, "segments: cannot read 'r r 0 1 -1'"),
    ],
)
def test_contradictory_or_garbled_files_are_refused(read, files, message):
    with pytest.raises(FedvoxError, match=message):
        read(**files)


def test_real_folders_share_one_namespace(speech, tmp_path):
    splits, skipped = prepared(speech / "speechocean762", tmp_path / "both")
    counts = {name: (len(split), len(split.speakers)) for name, split in splits.items()}
    assert (counts, skipped) == ({"train": (1340, 67), "test": (620, 31)}, {})
    assert said(splits["train"][:1]) == [("0036", "it's just so hard to picture")]
    alone, _ = prepared(speech / "speechocean762/test", tmp_path / "alone")
    assert alone["test"].corpus is splits["train"].corpus is None


@pytest.mark.parametrize(
    "files",
    [
        {"wav.scp": "r call.wav", "segments": "a r 0 1 0\nb r 0 1 1"},
        {"wav.scp": "a sox call.wav -t wav - remix 1 |\nb sph2pipe -f wav -c 2 call.wav |"},
        {"wav.scp": "a call.wav\nb call.wav", "reco2file_and_channel": "a call A\nb call B"},
        {"wav.scp": "x call.wav\ny sox call.wav -t wav - remix 2 |", "segments": "a x 0 1 0\nb y 0 1 0"},
    ],
)
def test_every_way_to_name_a_side_of_a_call(read, tmp_path, files):
    write_call(tmp_path / "call.wav")
    manifest, _ = read(text="a ONE\nb TWO", spk2utt="ann a\nbob b", spk2gender="bob m", **files)
    assert (levels(manifest), manifest.speakers) == ([0.25, 0.5], ["ann", "bob"])
    assert [utterance.kept for utterance in manifest] == [{}, {"gender": "m"}]


@pytest.mark.parametrize(("other", "warned"), [("10-1", True), ("11-0", False)])
def test_chapters_of_one_reader_are_pointed_out(read, caplog, other, warned):
    read(segments="a r 0 1\nb r 1 2", text="a ONE\nb TWO", utt2spk=f"a 10-0\nb {other}")
    assert ("chapters of one reader" in caplog.text) == warned
