import pytest

from fedvox.errors import FedvoxError
from tests.corpus_builders import levels, prepared, write, write_call, write_clip


def read(folder, *rows):
    write_call(folder / "call.wav")
    write_clip(folder / "mono.wav")
    source = write(folder / "t.csv", "\n".join(["path,text,speaker,channel,start", *rows]))
    splits, skipped = prepared(source, folder / "out")
    return splits["t"], skipped


@pytest.mark.parametrize("names", [("0", "1"), ("A", "B"), ("left", "Right"), ("ch_0", "1.0")])
def test_each_side_of_a_call_is_its_own_utterance(tmp_path, names):
    manifest, skipped = read(tmp_path, *(f"call.wav,yes,{name},{name}" for name in (*names, names[1], "2")))
    assert (levels(manifest), skipped) == ([0.25, 0.5], {"duplicate": 1, "no such channel": 1})


def test_channels_that_are_counted_from_one_are_refused(tmp_path):
    with pytest.raises(FedvoxError, match=r"line 3 names a channel past the last.*counted from 0"):
        read(tmp_path, "call.wav,yes,ann,1", "call.wav,no,bob,2")


def test_a_mono_file_can_be_either_side_of_a_call_but_not_both(tmp_path, caplog):
    manifest, skipped = read(tmp_path, "mono.wav,yes,bob,1,0", "mono.wav,no,ann,0,0.1")
    assert ([each.channel for each in manifest], skipped) == ([None], {"no such channel": 1})
    assert "has one channel" in caplog.text


@pytest.mark.parametrize(("channel", "warning"), [("", "several speakers"), ("agent", "names none")])
def test_averaging_what_may_be_two_people_is_pointed_out_once(tmp_path, caplog, channel, warning):
    manifest, _ = read(tmp_path, *(f"call.wav,yes,s{number},{channel},0.{number}" for number in range(3)))
    assert (levels(manifest), caplog.text.count(warning)) == ([0.375] * 3, 1)
