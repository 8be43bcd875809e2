import pytest
import transformers

from fedvox import FedvoxError
from fedvox.data.manifest import Manifest
from fedvox.speech.normalisers import choose_normaliser, english
from fedvox.speech.objectives.ctc import Ctc, Symbols
from fedvox.storage.find_model import find_model
from tests.builders import write_rows
from tests.pretrained import tiny_whisper

CTC = Ctc(Symbols(" a"))


def manifest_of(folder, language, **row):
    row = {"audio_filepath": "a.wav", "duration": 1, "lang": language, "text": "a"} | row
    return Manifest(write_rows(folder / f"{language}.jsonl", [row]))


@pytest.mark.parametrize(
    ("row", "transcript"),
    [
        ({"text": "seven"}, "7"),
        ({"text": "it costs 3 50", "written": "It costs $3.50."}, "it costs three dollars and fifty cents"),
        ({"text": "Mr. Grey’s colour"}, "mister gray's color"),
        ({"text": "i can't", "written": "I CAN'T"}, "I can not."),
    ],
)
def test_english_treats_the_reference_and_the_transcript_alike(tmp_path, row, transcript):
    manifest = manifest_of(tmp_path, "en", **row)
    basic, chosen = (choose_normaliser(name, CTC, manifest) for name in ("basic", "english"))
    assert chosen.reference(manifest[0]) == chosen.transcript(transcript) != ""
    assert basic.reference(manifest[0]) != basic.transcript(transcript)


def test_english_is_the_default_for_whisper_in_english_only(tmp_path):
    whisper = find_model(tiny_whisper(tmp_path / "whisper")).load().objective
    british, french = (manifest_of(tmp_path, language) for language in ("en-GB", "fr"))
    names = [
        choose_normaliser(None, each, rows).name for each in (whisper, CTC) for rows in (british, french)
    ]
    assert names == ["english", "basic", "basic", "basic"]
    assert choose_normaliser("basic", whisper, british).transcript("Yes, Sir.") == "yes sir"
    for name, message in (("english", "would garble"), ("french", "no normaliser")):
        with pytest.raises(FedvoxError, match=message):
            choose_normaliser(name, whisper, french)


def test_english_is_the_normaliser_that_comes_with_whisper(speech):
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai/whisper-tiny")
    texts = [*(speech / "speechocean762/test/text").read_text().splitlines()[:100]]
    texts.append(" ".join(tokenizer.english_spelling_normalizer))
    assert [english(text) for text in texts] == [
        " ".join(tokenizer.normalize(text).split()) for text in texts
    ]
