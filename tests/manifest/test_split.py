import hashlib
from collections import Counter

import pytest

from fedvox.errors import FedvoxError
from fedvox.manifest.index import Manifest, Utterance
from fedvox.manifest.split import split
from fedvox.manifest.writing import write_manifest


@pytest.fixture
def source(tmp_path):
    """40 speakers with 1 to 40 utterances."""
    rows = [Utterance(f"{tmp_path}/{s}-{n}.wav", "yes", 1, f"s{s}") for s in range(40) for n in range(s + 1)]
    write_manifest(tmp_path / "train.jsonl", rows, corpus="mine", language="en")
    return Manifest(tmp_path / "train.jsonl")


def parts_of(path, out, **options):
    return {name: Manifest(part.path) for name, part in split(path, out, **options).splits.items()}


def test_parts_are_disjoint_complete_and_marked(tmp_path, source):
    seed, users = parts_of(source.path, tmp_path / "out", parts={"seed": 10, "users": 90}).values()
    assert 1 <= len(seed.speakers) <= 9  # Binomial: 4 ± 1.9.
    assert not set(seed.speakers) & set(users.speakers)
    assert Counter([*seed, *users]) == Counter(source)
    assert (users.corpus, users.language, users.iid) == ("mine", "en", False)


def test_parts_depend_on_the_seed_and_the_ids_alone(tmp_path, source):
    def speakers(path, out, percent, seed=0):
        return set(parts_of(path, tmp_path / out, parts={"a": percent}, seed=seed)["a"].speakers)

    write_manifest(tmp_path / "reversed.jsonl", reversed(source))
    tenth = speakers(source.path, "ten", 10)
    assert speakers(source.path, "ten", 10) == speakers(tmp_path / "reversed.jsonl", "again", 10) == tenth
    assert speakers(source.path, "five", 5) <= tenth < speakers(source.path, "half", 50)
    assert speakers(source.path, "other", 10, seed=1) != tenth


def test_nobody_changes_part_when_others_join(tmp_path, source):
    shares = {"a": 30, "b": 50}
    whole = parts_of(source.path, tmp_path / "whole", parts=shares)
    for count in range(20, 30):
        present = source.speakers[:count]
        write_manifest(tmp_path / "some.jsonl", (row for row in source if row.speaker in present))
        for name, part in parts_of(tmp_path / "some.jsonl", tmp_path / str(count), parts=shares).items():
            assert set(part.speakers) == set(whole[name].speakers).intersection(present)


def test_the_parts_that_a_release_stored_stay_as_they_are(tmp_path, source):
    """It gave each part its exact share, in the order of these digests."""
    order = sorted(source.speakers, key=lambda speaker: hashlib.sha256(f"0/{speaker}".encode()).digest())
    stored = {"a": set(order[:14]), "b": set(order[14:])}
    for name, speakers in stored.items():
        rows = (row for row in source if row.speaker in speakers)
        write_manifest(tmp_path / f"old/{name}.jsonl", rows, corpus="mine", language="en")
    kept, fresh = (parts_of(source.path, tmp_path / out, parts={"a": 35, "b": 65}) for out in ("old", "new"))
    assert {name: set(part.speakers) for name, part in kept.items()} == stored
    assert set(fresh["a"].speakers) != stored["a"]


def test_iid_spreads_utterances_evenly_and_remembers_who_spoke(tmp_path, source):
    reshuffled = parts_of(source.path, tmp_path, iid=True)["train-iid"]
    assert reshuffled.iid
    assert reshuffled.true_speakers == sorted(source.speakers)
    assert [(u.audio, u.true_speaker) for u in reshuffled] == [(u.audio, u.speaker) for u in source]
    sizes = [len(reshuffled.rows(user)) for user in reshuffled.speakers]
    assert len(sizes) == 40
    assert 8 <= min(sizes) <= max(sizes) <= 35  # Binomial: 20.5 ± 4.5.
    assert len({reshuffled[row].speaker for row in source.rows("s39")}) > 15
    with pytest.raises(FedvoxError, match="Split the original"):
        split(reshuffled.path, tmp_path, parts={"a": 50})


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (None, "Say how to split"),
        ({"a": 60, "b": 50}, "at most 100"),
        ({"a": float("nan")}, "above 0"),
        ({"a": 0.1, "b": 0.9}, "leaves none for 'a'"),
        ({"../a": 50}, "cannot name a part"),
        ({"a": 50, "train": 50}, r"train\.jsonl would replace an input"),
    ],
)
def test_a_refused_split_writes_nothing(tmp_path, source, parts, message):
    with pytest.raises(FedvoxError, match=message):
        split(source.path, tmp_path, parts=parts)
    assert list(tmp_path.iterdir()) == [source.path]
    assert len(Manifest(source.path)) == 820


def test_rows_without_a_speaker_are_refused(tmp_path, source):
    write_manifest(source.path, [*source, Utterance("/a.wav", "no", 1)])
    with pytest.raises(FedvoxError, match="1 utterances have no speaker"):
        split(source.path, tmp_path, iid=True)


def test_a_part_in_another_folder_has_the_bytes_that_writing_its_rows_would_give(tmp_path):
    names = ["a.wav", "clips/é.wav", 'the "best"/b.wav', "back\\slash.wav", "/elsewhere/c.wav"]
    rows = [
        Utterance(str(tmp_path / name), "schön", 1, "ann", written="Schön.", kept={"age": 3})
        for name in names
    ]
    write_manifest(tmp_path / "all.jsonl", rows, language="de")
    write_manifest(tmp_path / 'my "parts"/expected.jsonl', rows, language="de")
    (part,) = split(tmp_path / "all.jsonl", tmp_path / 'my "parts"', parts={"all": 100}).splits.values()
    assert part.path.read_bytes() == part.path.with_name("expected.jsonl").read_bytes()
    assert (part.utterances, part.speakers, round(3600 * part.hours)) == (5, 1, 5)
