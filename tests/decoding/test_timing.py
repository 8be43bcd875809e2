from itertools import combinations

import numpy as np
import pytest
from scipy import ndimage, special, stats

import fedvox
from fedvox.decoding.timing import Span, timed_words, token_starts
from fedvox.text import normalise

SOUND = np.ones(1000, bool)


def times(text, spans, sounding=SOUND, offset=0):
    return [(word.text, word.start, word.end) for word in timed_words(text, spans, sounding, offset)]


def test_words_take_the_times_of_their_letters_and_not_of_their_punctuation():
    spans = [Span("I", 1, 1.2), Span("'m", 1.2, 1.4), Span(",", 1.4, 3), Span("-", 3, 3), Span("here", 3, 4)]
    assert times("I'm, - Here.", spans, offset=60) == [
        ("I'm,", 61, 61.4),
        ("-", 61.4, 61.4),
        ("Here.", 63, 64),
    ]


def test_characters_of_a_script_without_spaces_are_timed_apart_even_if_spelt_in_bytes():
    spans = [
        Span("你", 0, 1),
        Span("\ufffd", 1, 1.5),
        Span("\ufffd", 1.5, 2),
        Span("吗", 2, 3),
        Span("ok", 4, 5),
    ]
    words = timed_words("你好吗？ ok", spans, SOUND, 0)
    assert [(each.text, each.attached) for each in words] == [
        ("你", False),
        ("好", True),
        ("吗？", True),
        ("ok", False),
    ]
    assert 1 <= words[1].start < words[1].end <= 2


@pytest.mark.parametrize(
    "words",
    [
        ["เรา", "ไป", "โรงเรียน", "แล้ว"],
        ["เกด", "สา", "แก้ะ"],  # misspelt, as Whisper often writes it
        ["ខ្ញុំ", "ស្រលាញ់", "ប្រទេស", "កម្ពុជា។"],
        ["မြန်မာ", "စကားပြော", "တတ်", "တယ်"],
        ["ພາສາ", "ລາວ", "ເປັນ"],
        ["「きょ", "う", "コー", "ヒー」。"],
    ],
)
def test_no_word_and_so_no_subtitle_line_ends_inside_a_syllable(words):
    text = "".join(words)
    assert [word for word, _, _ in times(text, [Span(text, 0, 5)])] == words


def test_a_pause_is_taken_out_of_the_word_that_it_was_given_to():
    sounding = (np.arange(1000) >= 250) | (np.arange(1000) < 5)
    assert times("so", [Span("so", 0, 3)], sounding) == [("so", 2.5, 3)]


def test_token_starts_are_the_best_of_all_monotonic_paths():
    attention = np.random.default_rng(0).normal(size=(2, 4, 20))
    weights = stats.zscore(special.softmax(attention[:, :, :14], 2), 1)
    scores = ndimage.median_filter(weights, (1, 1, 7)).mean(0)
    best = max(
        combinations(range(1, 14), 3),
        key=lambda starts: scores[np.searchsorted(starts, np.arange(14), "right"), np.arange(14)].sum(),
    )
    assert token_starts(attention, 14, 20) == [0, *best]


@pytest.mark.slow
def test_two_real_models_agree_on_when_words_are_spoken(speech):
    clip = min((speech / "LibriSpeech").rglob("*.flac"), key=lambda path: abs(path.stat().st_size - 100_000))
    middles = []
    for model in ("facebook/wav2vec2-base-960h", "openai/whisper-tiny"):
        (transcript,) = fedvox.transcribe(model, clip, language="en")
        middles.append({normalise(each.text): (each.start + each.end) / 2 for each in transcript.words})
    both = sorted(middles[0].keys() & middles[1].keys())
    assert len(both) > 6
    assert [middles[1][word] for word in both] == pytest.approx([middles[0][word] for word in both], abs=0.3)
