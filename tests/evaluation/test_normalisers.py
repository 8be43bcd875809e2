import numpy as np
import pytest
import transformers

from fedvox import FedvoxError
from fedvox.evaluation.normalisers import choose_normaliser, english
from fedvox.evaluation.scoring import Score, count_errors
from fedvox.manifest.index import Manifest
from fedvox.manifest.writing import write_manifest
from fedvox.models.core.symbols import Symbols
from fedvox.models.core.transcriber import Orthography
from fedvox.models.folder import find_model
from fedvox.text import PAPER_ALPHABET
from tests.builders import write_rows
from tests.pretrained import tiny_whisper

CTC = Symbols(" a0123456789")


def manifest_of(folder, language, **row):
    row = {"audio_filepath": "a.wav", "duration": 1, "lang": language, "text": "a"} | row
    return Manifest(write_rows(folder / f"{language}.jsonl", [row]))


@pytest.mark.parametrize(
    ("row", "transcript"),
    [
        ({"text": "seven"}, "7"),
        ({"text": "it costs 3.50", "written": "It costs $3.50."}, "it costs three dollars and fifty cents"),
        ({"text": "Mr. Grey’s colour"}, "mister gray's color"),
        ({"text": "i can't", "written": "I CAN'T"}, "I can not."),
    ],
)
def test_english_treats_the_reference_and_the_transcript_alike(tmp_path, row, transcript):
    manifest = manifest_of(tmp_path, "en", **row)
    basic, chosen = (choose_normaliser(name, CTC, manifest) for name in ("basic", "english"))
    assert chosen.reference(manifest[0]) == chosen.transcript(transcript) != ""
    assert basic.reference(manifest[0]) != basic.transcript(transcript)


def score(manifest, transcript, alphabet=PAPER_ALPHABET + "äöüß"):
    chosen = choose_normaliser(None, Symbols(alphabet), manifest)
    return Score.of(
        np.array([count_errors(chosen.reference(manifest[0]), chosen.transcript(transcript, manifest[0]))])
    )


@pytest.mark.parametrize(
    ("language", "text", "transcript", "wer"),
    [
        ("de", "Die Straße ist schon.", "die straße ist schön", 25),
        ("en", "[laughter] a small <unk> hill", "a small hill", 0),
        ("en", "50% of 21", "fifty percent of twenty-one", 0),
        ("ar", "مَرْحَباً بِكَ", "مرحبا بك", 0),
        ("he", "שָׁלוֹם", "שלום", 0),
        ("hi", "काम कम", "कम कम", 50),
        ("el", "ΟΔΟΣ", "οδοσ", 0),
        ("fa", "يك", "یک", 0),
    ],
)
def test_only_what_was_said_differently_is_an_error(tmp_path, language, text, transcript, wer):
    assert score(manifest_of(tmp_path, language, text=text), transcript).wer == wer


@pytest.mark.parametrize(
    ("language", "text", "transcript", "rate"),
    [
        ("zh-CN", "今天下雨，我们在家。", "今天下雨我们在家", 0),
        (None, "今天下雨，我们在家。", "今天 下雪 我们在家", 12.5),
        ("ja", "コーヒー、ください。", "コーヒーください", 0),
        ("th", "กินข้าว ที่นี่", "กินข้าวที่นี่", 0),
        ("km", "ខ្ញុំ\u200bទៅ។", "ខ្ញុំ ទៅ", 0),
        ("my", "မင်္ဂလာပါ၊ ခင်ဗျာ။", "မင်္ဂလာပါခင်ဗျာ", 0),
    ],
)
def test_a_script_without_spaces_is_scored_by_characters(tmp_path, caplog, language, text, transcript, rate):
    found = score(manifest_of(tmp_path, language, text=text), transcript)
    assert found.cer == found.wer == rate and "scored by characters" in caplog.text


def test_the_papers_alphabet_is_scored_without_accents_and_says_so(tmp_path, caplog):
    manifest = manifest_of(tmp_path, "de", text="Die Straße ist schön.")
    assert score(manifest, "die strasse ist schon", PAPER_ALPHABET).wer == 0
    assert "accents do not count" in caplog.text
    alphabets = (PAPER_ALPHABET, PAPER_ALPHABET + "äöüß")
    chosen = [choose_normaliser(None, Symbols(each), manifest) for each in alphabets]
    assert [each.ignores_accents for each in chosen] == [True, False]


def test_german_that_lost_its_accents_is_scored_without_them_even_when_it_is_rewritten(tmp_path, caplog):
    stored = manifest_of(tmp_path, "de", text="die strasse ist schon " * 50)
    assert "has no accented letters" in caplog.text
    assert choose_normaliser(None, Symbols(" aö"), stored).ignores_accents
    write_manifest(tmp_path / "part.jsonl", stored, language="de")
    for manifest in (stored, Manifest(tmp_path / "part.jsonl")):
        assert score(manifest, "die straße ist schön " * 50).wer == 0


def test_accents_count_in_a_short_manifest_and_in_one_that_has_any(tmp_path):
    assert score(manifest_of(tmp_path, "de", text="ist schon"), "ist schön").wer == 50
    manifest = manifest_of(tmp_path, "de", text="ist schon " * 199 + "ist schön")
    assert score(manifest, "ist schön " * 200).wer == pytest.approx(100 * 199 / 400)


def test_a_corrected_text_wins_over_the_written_form(tmp_path):
    corrected = manifest_of(tmp_path, "de", text="ist schon", written="Ist schön.")
    assert (corrected[0].text, corrected[0].written) == ("ist schon", None)


def test_english_is_the_default_for_whisper_in_english_only(tmp_path):
    whisper = find_model(tiny_whisper(tmp_path / "whisper")).load().orthography
    british, french = (manifest_of(tmp_path, language) for language in ("en-GB", "fr"))
    names = [
        choose_normaliser(None, each, rows).name for each in (whisper, CTC) for rows in (british, french)
    ]
    assert names == ["english", "basic", "basic", "basic"]
    assert choose_normaliser("basic", whisper, british).transcript("Yes, [MUSIC] Sir.") == "yes sir"
    for name, message in (("english", "would garble"), ("french", "no normaliser")):
        with pytest.raises(FedvoxError, match=message):
            choose_normaliser(name, whisper, french)


def errors(manifest, transcript, name=None, orthography=None):
    chosen = choose_normaliser(name, orthography or Orthography(), manifest)
    return sum(count_errors(chosen.reference(manifest[0]), chosen.transcript(transcript, manifest[0]))[:3])


@pytest.mark.parametrize(
    ("language", "one", "other"),
    [
        ("zh-CN", "它包含了数百种发行版的资讯。", "它包含了數百種發行版的資訊"),
        ("zh-TW", "他看著裡面", "他看着里面"),
        ("yue", "佢哋講廣東話", "佢哋讲广东话"),
        ("ru", "Сойдёт и за́мок.", "сойдет и замок"),
        ("hy", "Հաց և ջուր, ԵՎ", "հաց եւ ջուր և"),
        ("sr", "Љубав и џеп", "ljubav i džep"),
        ("ar", "أنا إلى المدرسة", "انا الى المدرسه"),
        ("hi", "हिन्दी में ज़रूर हूँ गये", "हिंदी में जरूर हूं गए"),
        ("ml", "അവന്\u200d വന്നു", "അവൻ വന്നു"),
        ("bn", "হঠাত্\u200d", "হঠাৎ"),
        ("th", "น\u0e4d\u0e49\u0e32", "น้ำ"),
        ("vi", "hòa thủy", "hoà thuỷ"),
        ("uz", "bog' o‘zbek", "bogʻ oʻzbek"),
        ("am", "ሠላም ፀሐይ", "ሰላም ጸሀይ"),
        ("fr", "le cœur", "le coeur"),
        ("fa", "۱۲ کتاب", "12 کتاب"),
    ],
)
def test_two_spellings_have_one_reference(tmp_path, language, one, other):
    references = []
    for text in (one, other):
        manifest = manifest_of(tmp_path, language, text=text)
        references.append(choose_normaliser(None, Orthography(), manifest).reference(manifest[0]))
        assert errors(manifest, one) == errors(manifest, other) == 0
    assert references[0] == references[1]


@pytest.mark.parametrize(
    ("language", "one", "other"),
    [
        ("es", "tenía doce años", "tenía 12 años"),
        ("es", "veintiún días, veintiuna noches", "21 días, 21 noches"),
        ("es", "el cincuenta por ciento", "el 50%"),
        ("de", "hundertzwanzig Euro", "120 €"),
        ("de", "am dritten Mai neunzehnhundertachtzig", "am 3. Mai 1980"),
        ("de", "drei Komma fünf um zehn Uhr dreißig", "3,5 um 10:30"),
        ("de", "1.000 Straßen", "1000 Strassen"),
        ("fr", "le premier mai, vingt et un ans", "le 1er mai, 21 ans"),
        ("fr", "deux mille cinq cents", "2 500"),
        ("fr", "peut-être", "peut être"),
        ("ru", "в тысяча девятьсот пятом году", "в 1905 году"),
        ("sv", "hundra eller tusen", "100 eller 1000"),
        ("ru", "с двумя детьми пятого мая", "с 2 детьми 5-го мая"),
        ("zh", "二零二零年有两个百分之五十", "2020年有2个50%"),
        ("ja", "十二時です", "12時です"),
        ("ko", "열두 살", "12살"),
        ("tr", "yüzde elli", "%50"),
        ("hi", "इक्कीस लोग", "२१ लोग"),
        ("fa", "می\u200cروم", "می روم"),
    ],
)
def test_numbers_signs_and_compounds_match_whichever_side_has_which(tmp_path, language, one, other):
    assert errors(manifest_of(tmp_path, language, text=one), other) == 0
    assert errors(manifest_of(tmp_path, language, text=other), one) == 0


@pytest.mark.parametrize(
    ("language", "text", "transcript", "wrong"),
    [
        ("es", "doce años", "13 años", 1),
        ("es", "12 años", "trece años", 1),
        ("es", "dos mil veinte", "2021", 1),
        ("es", "el 50", "el 50 por ciento", 2),
        ("ru", "мой", "мои", 1),
        ("be", "усё", "усе", 1),
        ("ja", "機", "机", 1),
        ("ml", "അവന്\u200d", "അവന്", 1),
        ("yo", "méjì", "2", 1),
        ("es", "uno", "9" * 5000, 1),
    ],
    ids=lambda value: str(value)[:12],
)
def test_another_word_or_number_is_still_an_error(tmp_path, language, text, transcript, wrong):
    assert errors(manifest_of(tmp_path, language, text=text), transcript) == wrong


@pytest.mark.parametrize("aside", ["(Of Gospel Music)", "[Of Gospel Music]"])
def test_spoken_words_in_brackets_count_unless_whispers_own_normaliser_is_named(tmp_path, aside):
    whisper = Orthography()
    whisper.normaliser = "english"
    manifest = manifest_of(tmp_path, "en", text=f"Generations {aside}, [noise] (laughs) yes.")
    chosen, published = (choose_normaliser(name, whisper, manifest) for name in (None, "english"))
    assert chosen.name == "english-with-brackets"
    assert chosen.reference(manifest[0]) == "generations of gospel music yes"
    assert published.reference(manifest[0]) == "generations yes"
    for transcript in ("Generations of Gospel Music (door slams), yes", f"Generations {aside} yes"):
        assert errors(manifest, transcript, orthography=whisper) == 0


def test_english_is_the_normaliser_that_comes_with_whisper(speech):
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai/whisper-tiny")
    texts = [*(speech / "speechocean762/test/text").read_text().splitlines()[:100]]
    texts.append(" ".join(tokenizer.english_spelling_normalizer))
    assert [english(text) for text in texts] == [
        " ".join(tokenizer.normalize(text).split()) for text in texts
    ]
