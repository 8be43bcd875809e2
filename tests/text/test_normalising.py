import random
import unicodedata

import pytest

from fedvox.text import PAPER_ALPHABET, normalise
from fedvox.text.characters import to_paper_alphabet
from fedvox.text.numbers import spell_numbers


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", 'Carry on, "Mr. O’Neil"!', "carry on mr o'neil"),
        ("en", "'Tis well-known -- the dogs' day—or - not", "tis well-known the dogs day or not"),
        ("en", "a|b <unk>\tc\u00a0d", "a b c d"),
        ("en", "Room 101 costs €5 🙂", "room 101 costs 5"),
        ("en-US", "Café co\u00adoperation", "cafe cooperation"),
        ("fr", "« L’œuvre de Marie-Salomé… »", "l'œuvre de marie-salomé"),
        ("DE_at", "„Größe“ ändern", "größe ändern"),
        ("deu", "STRAẞE", "straße"),
        ("eng", "A naïve ﬁle", "a naive file"),
        ("en", "[background noise] a (( )) ((small)) {breath} <UNK>hill", "a small hill"),
        ("en", "if a < b and c > d", "if a b and c d"),
        ("en", "1,000, 3.5 or 10:30.", "1,000 3.5 or 10:30"),
        ("fr", "Jusqu’ à l ’été, 'l' ou 'm'", "jusqu'à l'été l ou m"),
        ("it", "Un po’ dell’ acqua, 'ciao'", "un po' dell'acqua ciao"),
        ("ca", "COL·LECCIÓ · coŀlegi", "col·lecció col·legi"),
        ("el", "Η ΟΔΟΣ.Α", "η οδος α"),
        ("he", 'ג׳ורג׳ בצה"ל, "כן"', "ג'ורג' בצה״ל כן"),
        ("ar", "مَرْحَبـــاً، ﻻ", "مَرْحَباً لا"),
        ("hy", "Ինչո՞ւ։", "ինչու"),
        ("ja", "ＡＢＣ１２、ｶﾞｽ。", "abc12 ガス"),
        ("tur", "I\u0307Yİ i\u0307yi ILIK", "iyi iyi ılık"),
        ("es", "¿Qué AÑO es?", "qué año es"),
        (None, "Café!", "café"),
        ("hi", "मैं हिंदी बोलती हूँ।", "मैं हिंदी बोलती हूँ"),
        ("th", "ฉันกินข้าวที่นี่!", "ฉันกินข้าวที่นี่"),
        ("fa", "می\u200cروم\u200c.", "می\u200cروم"),
        ("tr", "IŞIK İçin", "ışık için"),
        ("zh-CN", "你好，世界。", "你好 世界"),
        ("en", " ... ", ""),
    ],
)
def test_spelling_in_either_unicode_form(language, text, expected):
    assert normalise(text, language) == expected
    assert normalise(unicodedata.normalize("NFD", text), language) == expected


@pytest.mark.parametrize("language", ["en", "tr", "it", None])
def test_normalising_twice_changes_nothing(language):
    generator = random.Random(0)
    tricky = "alI '-’.=1·ג״[]İΣßǅ½\u0301\u0307\u0338\u093c\u200c\u200d\u00ad\ufe0f\n"
    for _ in range(3000):
        text = "".join(generator.choices(tricky + chr(generator.randrange(0x3000)) * 4, k=6))
        once = normalise(text, language)
        assert normalise(once, language) == once, ascii(text)


@pytest.mark.parametrize("language", ["en", "fr", "it", "tr", None])
def test_the_shortcut_for_plain_sentences_changes_nothing(language):
    generator = random.Random(0)
    for _ in range(3000):
        text = "".join(generator.choices([*"lIaLa  '-,.?:\"", "po", "qu"], k=7))
        assert normalise(text, language) == normalise(f"{text} …", language), text


def test_the_paper_languages_yield_only_its_symbols_and_digits():
    everything = "x".join(map(chr, range(0x3000)))
    assert set(to_paper_alphabet(everything)) == set(PAPER_ALPHABET + "0123456789")


@pytest.mark.parametrize(
    ("language", "written", "spoken"),
    [
        ("en", "1,000 or 3.5 (50%)", "one thousand or three point five (fifty percent)"),
        ("en-GB", "The 21ST, in 1984.", "The twenty-first, in nineteen eighty-four."),
        ("en", "a 10-year-old with COVID-19", "a ten-year-old with COVID-nineteen"),
        ("de", "1.000 oder 3,5 %", "eintausend oder drei Komma fünf Prozent"),
        ("fra", "2 500 ans", "deux mille cinq cents ans"),
        ("hi", "२१ लोग", "इक्कीस लोग"),
        *(
            ("en", each, None)
            for each in ("10:30", "$5", "5 €", "-3", "007", "2 500", "1,5", "mp3", "½", "3-4")
        ),
        ("en", "9" * 5000, None),
        ("de", "am 3. Mai", None),
        ("ru", "с 2 детьми", None),
        (None, "7", None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_numbers_are_spelt_only_where_the_digits_tell_what_was_said(language, written, spoken):
    assert spell_numbers(written, language) == spoken
