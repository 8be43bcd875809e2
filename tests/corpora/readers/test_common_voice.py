import os
import shutil

import pytest

from fedvox.audio.reading import read_audio
from fedvox.errors import FedvoxError
from tests.corpus_builders import prepared, said, write, write_clip

EIGHT = "client_id path sentence up_votes down_votes age gender accent"
TEN = f"{EIGHT} locale segment"
THIRTEEN = "client_id path sentence_id sentence sentence_domain up_votes down_votes age gender accents "
THIRTEEN += "variant locale segment"


def write_split(folder, name, sentences, columns=TEN, suffix=".mp3"):
    lines = [columns.replace(" ", "\t")]
    for number, sentence in enumerate(sentences):
        clip = write_clip(folder / "clips" / f"common_voice_fr_{number}.mp3")
        row = {"client_id": f"00{number}", "path": clip.stem + suffix, "sentence": sentence, "locale": "fr"}
        row |= {"age": "teens", "accent": "canada", "accents": "canada"}
        lines.append("\t".join(row.get(column, "") for column in columns.split()))
    return write(folder / f"{name}.tsv", "\n".join(lines) + "\n")


@pytest.mark.parametrize(
    ("columns", "suffix"),
    [(EIGHT, ""), (TEN, ".mp3"), (THIRTEEN, ".mp3"), (" ".join(reversed(TEN.split())), ".mp3")],
)
def test_every_release_with_its_awkward_sentences(tmp_path, columns, suffix):
    sentences = ['"Il a été', "null", "NA", 'None"', '"Oui," dit-il.']
    write_split(tmp_path / "cv-corpus/fr", "train", sentences, columns, suffix)
    splits, skipped = prepared(tmp_path, tmp_path / "out")
    texts = ["il a été", "null", "na", "none", "oui dit-il"]
    assert said(splits["train"]) == [(f"00{number}", text) for number, text in enumerate(texts)]
    assert (splits["train"].corpus, splits["train"].language, skipped) == ("common-voice", "fr", {})
    assert splits["train"][0].kept == {"age": "teens", "accent": "canada"}


def test_empty_and_unconfirmed_splits_are_not_written(tmp_path, caplog):
    write_split(tmp_path, "train", ["oui"])
    write_split(tmp_path, "dev", [])
    other = write_split(tmp_path, "other", ["non"])
    assert list(prepared(tmp_path, tmp_path / "out")[0]) == ["train"]
    assert "dev has no usable utterances" in caplog.text
    assert said(prepared(other, tmp_path / "out")[0]["other"]) == [("000", "non")]


def test_a_split_that_lost_its_header_is_refused(tmp_path):
    write_split(tmp_path, "train", ["oui"])
    write(tmp_path / "dev.tsv", "000\tcommon_voice_fr_0.mp3\toui\n")
    with pytest.raises(FedvoxError, match=r"dev\.tsv has no header"):
        prepared(tmp_path, tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "utterances", "language", "first"),
    [
        ("v6.1/en", 100, "en", "what is the forecast in kentucky for temperate weather"),
        ("v6.1/fr", 100, "fr", "or il faut respecter le principe d'autonomie fonctionnelle et"),
        ("recent", 170, "en", "in this phase the party was based in eastern norway"),
    ],
)
def test_real_releases(speech, tmp_path, name, utterances, language, first):
    splits, skipped = prepared(speech / "common-voice" / name, tmp_path)
    manifest = splits["validated"]
    assert (len(manifest), manifest.language, skipped) == (utterances, language, {})
    assert manifest[0].text.startswith(first)
    assert len(read_audio(manifest[0].audio)) == round(manifest[0].duration * 16000)


def test_listed_durations_are_used_and_expose_truncated_clips(speech, tmp_path):
    write_split(tmp_path, "train", ["whole", "unlisted", "halved", "trimmed"])
    clips = sorted(tmp_path.glob("clips/*"))
    for clip, kept in zip(clips, (1, 1, 0.5, 0.9), strict=True):
        shutil.copyfile(speech / "common-voice/recent/en/clips/common_voice_en_43199993.mp3", clip)  # 4.5 s
        os.truncate(clip, int(clip.stat().st_size * kept))
    listed = "".join(f"{clips[number].name}\t4536\n" for number in (0, 2, 3))
    write(tmp_path / "clip_durations.tsv", "clip\tduration[ms]\n" + listed)

    splits, skipped = prepared(tmp_path, tmp_path / "out")
    assert (splits["train"].durations.tolist(), skipped) == ([4.536, 4.5, 4.536], {"truncated audio": 1})
    splits, skipped = prepared(tmp_path, tmp_path / "out", verify=True)
    assert (splits["train"].durations.tolist(), skipped) == ([4.5, 4.5], {"truncated audio": 2})
