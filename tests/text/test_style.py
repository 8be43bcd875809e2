import pytest

from fedvox.text.style import Styled, styled


@pytest.mark.parametrize(
    ("written", "language", "expected"),
    [
        ("IT'S HARD AND I KNOW IT", "en", Styled("It's hard and I know it", True, True, ".")),
        ("i'm  here", "en", Styled("I'm here", True, True, ".")),
        ("WHERE? IN PARIS. GO!", "en", Styled("Where? In paris. Go!", True, False)),
        ("MR. SMITH SAW T. V. LAST NIGHT", "en", Styled("Mr. smith saw t. v. last night", True, True, ".")),
        ("It costs 3.50 in Paris", "en", Styled("It costs 3.50 in Paris", False, True, ".")),
        ('NASA said, "No."', "en", Styled('NASA said, "No."', False, False)),
        ("I GATTI E I CANI", "it", Styled("I gatti e i cani", True, True, ".")),
        ("ISPARTA İLİ ILIK", "tr", Styled("Isparta ili ılık", True, True, ".")),
        ("你好", "zh", Styled("你好", False, True, "。")),
        ("ሰላም።", "am", Styled("ሰላም።", False, False)),
        ("สวัสดี", "th", Styled("สวัสดี", False, True)),
        ("", "en", Styled("", False, False)),
    ],
)
def test_a_transcript_gets_the_style_that_it_lacks_and_keeps_the_style_that_it_has(
    written, language, expected
):
    assert styled(written, language) == expected


@pytest.mark.parametrize(
    ("language", "written", "text"), [("tr", "İYİ ILIK", "İyi ılık"), ("ka", "კარგი", "კარგი")]
)
def test_sentence_case_is_the_languages_own(language, written, text):
    assert styled(written, language).text == text
