"""Matching is tested on phrases that a flawed listener made up, and the whole step on real speech."""

import random
import shutil
import string
from itertools import pairwise

import numpy as np
import pytest
import soundfile

import fedvox
from fedvox import FedvoxError
from fedvox.audio.reading import read_audio
from fedvox.labelling.alignment import aligner, listening
from fedvox.labelling.alignment.listening import Phrase
from fedvox.labelling.alignment.matching import match_phrases
from fedvox.labelling.alignment.script import Script, letters_of
from fedvox.labelling.alignment.segmenting import TWO_SPEAKERS, stretches
from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.folder import find_model
from fedvox.runs.earlier_models import name_for_labels
from tests.builders import read_rows, tiny_recipe, write_rows
from tests.corpus_builders import write, write_clip


def sentences(count, seed):
    generator = random.Random(seed)
    words = [
        "".join(generator.choices(string.ascii_lowercase, k=generator.randint(2, 7))) for _ in range(400)
    ]
    return [" ".join(generator.choices(words, k=8)) for _ in range(count)]


def misheard(sentence):
    generator = random.Random(sentence)
    return "".join(
        generator.choice(["", "e", "st"]) if generator.random() < 0.2 else letter for letter in sentence
    )


def aligned(heard, passages, language="en"):
    """Each stretch's speaker, text, numbers of phrases and problem. A phrase lasts 3 s of every 4."""
    phrases = [Phrase(4 * number, 4 * number + 3, text) for number, text in enumerate(heard)]
    script = Script([Utterance("", text, 0, speaker) for speaker, text in passages], language)
    letters = [letters_of(text, language) for text in heard]
    matches = match_phrases(letters, [1] * len(heard), script)
    return [
        (
            script.passage(first).speaker,
            script.text(first, last),
            range(round(start / 4), round(end / 4)),
            problem,
        )
        for start, end, first, last, problem in stretches(
            phrases, list(map(len, letters)), matches, script, 4 * len(heard)
        )
    ]


SPOKEN, OTHER = sentences(300, 0), sentences(200, 1)


@pytest.mark.parametrize(
    ("spoken", "typed"),
    [
        (SPOKEN, SPOKEN),
        (SPOKEN[:60] * 5, SPOKEN[:60] * 5),
        (SPOKEN, SPOKEN[:20] + SPOKEN[21:50] + OTHER[:1] + SPOKEN[50:]),
        (SPOKEN, SPOKEN[:50] + SPOKEN[200:]),
        (SPOKEN, SPOKEN[100:200]),
        (SPOKEN, SPOKEN[:100] + OTHER + SPOKEN[100:]),
        (SPOKEN, OTHER + SPOKEN[:290] + OTHER + SPOKEN[290:]),
        (SPOKEN[:20], OTHER + SPOKEN[:20] + OTHER),
        (SPOKEN, SPOKEN[:50] + OTHER + SPOKEN[150:]),
        (SPOKEN[:100], OTHER),
    ],
    ids=[
        "exact",
        "repeated",
        "sentences",
        "omitted",
        "excerpt",
        "added",
        "twice",
        "buried",
        "replaced",
        "unrelated",
    ],
)
def test_every_typed_sentence_goes_to_its_speech_however_much_is_left_out_or_added(spoken, typed):
    kept = [
        stretch
        for stretch in aligned(list(map(misheard, spoken)), [(None, " ".join(typed))])
        if not stretch[3]
    ]
    assert [text for _, text, *_ in kept] == [
        " ".join(spoken[number] for number in span) for *_, span, _ in kept
    ]
    assert sum(len(span) for *_, span, _ in kept) == sum(sentence in typed for sentence in spoken)
    assert all(len(span) <= 7 for *_, span, _ in kept)


@pytest.mark.parametrize(
    ("typed", "sizes"),
    [("{} {} {} {}", [1, 1, 1, 1]), ("{}, {}. {} {}.", [2, 2]), ("{}. {} {} {}.", [1, 3])],
    ids=["unpunctuated", "two-sentences", "uneven"],
)
def test_a_segment_ends_where_a_sentence_clearly_does(typed, sizes):
    result = aligned(SPOKEN[:4], [(None, typed.format(*SPOKEN))])
    assert [len(span) for *_, span, _ in result] == sizes


def test_a_badly_heard_phrase_stays_with_its_neighbours():
    heard = [*SPOKEN[:2], SPOKEN[2][:20] + OTHER[0][20:], *SPOKEN[3:5]]
    result = aligned(heard, [(None, " ".join(SPOKEN[:5]))])
    assert [text for _, text, *_ in result] == [SPOKEN[0], " ".join(SPOKEN[1:4]), SPOKEN[4]]


def test_no_segment_holds_two_speakers_and_a_filler_costs_nothing():
    first, second, third, fourth = SPOKEN[:4]
    turns = [("ann", "NOTES OF THE VISIT"), ("ann", first), ("bob", second), ("ann", third), ("bob", fourth)]
    result = aligned([first, f"um {second}", f"{third} {fourth}"], turns)
    assert [stretch[:2] for stretch in result[:2]] == turns[1:3] and result[2][3] == TWO_SPEAKERS


@pytest.mark.parametrize("answer", ["Yes, okay.", "[inaudible]"])
def test_a_turn_that_is_not_kept_stays_out_of_the_other_speakers_segments(
    tmp_path, teacher, monkeypatch, answer
):
    write_clip(tmp_path / "corpus/a.wav", 12)
    write(tmp_path / "corpus/a.txt", f"Patient: {SPOKEN[0]}\nDoctor: {answer}\nPatient: {SPOKEN[1]}")
    table = write(tmp_path / "who.csv", "label,speaker\nDoctor,-\nPatient,0036\n")
    phrases = [Phrase(1, 4, SPOKEN[0]), Phrase(5, 6, "yes okay"), Phrase(7, 10, SPOKEN[1])]
    monkeypatch.setattr(aligner, "listen", lambda *_: phrases)
    result = fedvox.prepare(tmp_path / "corpus", tmp_path / "out", speakers=table, align=teacher)
    segments = Manifest(result.splits["corpus"].path)
    assert [(row.speaker, row.text, row.offset, row.duration) for row in segments] == [
        ("0036", SPOKEN[0], 0.6, 3.8),
        ("0036", SPOKEN[1], 6.6, 3.8),
    ]


def test_another_script_homophones_and_numbers_match():
    typed = [("甲", "它包含了数百种发行版的资讯。"), ("乙", "我们有二十五个人在这里工作。")]
    result = aligned(["他包含了數百種發行版的資訊", "我們有25個人在這裡工作"], typed, "zh")
    assert [(*stretch[:2], stretch[3]) for stretch in result] == [(*turn, "") for turn in typed]


def test_without_the_option_a_long_recording_names_it(tmp_path, caplog):
    write(tmp_path / "corpus/ann/a.txt", "Yes.")
    write_clip(tmp_path / "corpus/ann/a.wav", 601, 1000)
    with pytest.raises(FedvoxError, match=r"longer than 600 s.*--align MODEL"):
        fedvox.prepare(tmp_path / "corpus", tmp_path / "out")
    write_clip(tmp_path / "corpus/ann/a.wav", 31, 1000)
    assert fedvox.prepare(tmp_path / "corpus", tmp_path / "out").splits and "--align MODEL" in caplog.text


def test_a_run_counts_what_the_aligner_has_spent_and_names_it(tmp_path):
    recipe, manifest = tiny_recipe(tmp_path, rounds=1), tmp_path / "train.jsonl"
    fedvox.budget.set(manifest, epsilon=1000, delta=1e-3)
    earlier = fedvox.train(recipe, out=tmp_path / "aligner")
    name = name_for_labels(find_model(earlier.path), str(earlier.path))
    write_rows(manifest, [row | {"aligned_by": name} for row in read_rows(manifest)])
    run = fedvox.train(recipe, out=tmp_path / "run")
    assert run.privacy["epsilon"] > earlier.privacy["epsilon"] and run.privacy["labelled_by"] == ["aligner"]


def conversation(speech, path):
    """Two readers take turns. It gives each turn's text, start and end."""
    clips = [sorted(chapter.glob("*.flac")) for chapter in sorted(speech.glob("LibriSpeech/*/*/*"))[4:6]]
    clips = [clip for pair in zip(*clips, strict=True) for clip in pair]
    texts = dict(
        line.split(" ", 1)
        for clip in clips
        for line in next(clip.parent.glob("*.txt")).read_text().splitlines()
    )
    samples = [np.pad(read_audio(clip), 4000) for clip in clips]
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.concatenate(samples), 16000)
    edges = pairwise(np.cumsum([0, *map(len, samples)]) / 16000)
    return [(texts[clip.stem].lower(), start, end) for clip, (start, end) in zip(clips, edges, strict=True)]


def test_a_long_cue_is_cut_at_the_pause_between_its_sentences(tmp_path, speech):
    turns = conversation(speech, tmp_path / "corpus/ann/talk.flac")
    write(
        tmp_path / "corpus/ann/talk.stm",
        f"talk 1 ann 0 {turns[-1][2]} {'. '.join(turn[0] for turn in turns)}",
    )
    segments = Manifest(fedvox.prepare(tmp_path / "corpus", tmp_path / "out").splits["corpus"].path)
    assert len(segments) > 1 and segments.durations.max() <= 30
    for segment in segments:
        inside = [
            text for text, start, end in turns if 0 < (start + end) / 2 - segment.offset < segment.duration
        ]
        assert segment.text == " ".join(inside)


@pytest.mark.slow
def test_turns_go_to_their_speakers_and_a_second_call_decodes_nothing(tmp_path, speech, monkeypatch):
    turns = conversation(speech, tmp_path / "corpus/visit.flac")
    lines = [
        f"[00:00:0{number}] {('Doctor', 'Patient')[number % 2]}: {turn[0]} [inaudible]"
        for number, turn in enumerate(turns)
    ]
    write(
        tmp_path / "corpus/visit.txt",
        "\r\n\r\n".join(["VISIT OF 3 MAY", *lines[:2], "Follow-up in a week", lines[3]]),
    )
    options = {"language": "en", "align": "openai/whisper-tiny"}
    result = fedvox.prepare(tmp_path / "corpus", tmp_path / "out", **options)
    segments = Manifest(result.splits["corpus"].path)
    for number, (text, start, end) in enumerate(turns):
        own = [row for row in segments if start < row.offset + row.duration / 2 < end]
        assert " ".join(row.text for row in own) == text * (number != 2)
        assert {row.speaker for row in own} <= {("visit/Doctor", "visit/Patient")[number % 2]}
        assert all(start - 0.3 < row.offset and row.offset + row.duration < end + 0.3 for row in own)
    assert segments.teachers.total() == len(segments) and min(segments.teachers).startswith(options["align"])
    segments.check_references()  # A person wrote the words, so they can be scored against.
    assert 0.8 < result.aligned["words_kept"] < 1 and 0.5 < result.aligned["audio_kept"] < 0.9
    assert "Follow-up in a week" in (tmp_path / "out/corpus.skipped.txt").read_text()

    monkeypatch.setattr(listening, "decode_clips", None)
    first = shutil.move(result.splits["corpus"].path, tmp_path / "first.jsonl")
    assert fedvox.prepare(tmp_path / "corpus", tmp_path / "out", **options) == result
    assert first.read_bytes() == result.splits["corpus"].path.read_bytes()
