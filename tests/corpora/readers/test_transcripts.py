"""Transcripts with times. Where a format has a library that writes it, the files come from that."""

import av
import numpy as np
import pympi
import pysubs2
import pytest
from praatio import textgrid

from fedvox import FedvoxError
from fedvox.corpora.readers.transcripts.turns import paragraphs
from tests.corpus_builders import encode, levels, prepared, tone, write, write_call, write_clip

TURNS = [(1.0, 2.5, "Good morning.", "Ann"), (3.5, 5.0, "Schön, thanks.", "Bob")]
EXPECTED = [("Ann", "good morning", 1.0, 1.5), ("Bob", "schön thanks", 3.5, 1.5)]


def rows(folder, **options):
    manifests, skipped = prepared(folder, folder.with_name("out"), **options)
    (manifest,) = manifests.values()
    return [(row.speaker, row.text, row.offset, row.duration) for row in manifest], skipped


def subtitles(path, cues):
    file = pysubs2.SSAFile()
    for start, end, text, name in cues:
        text = f"{name}: {text}" if name and path.suffix != ".ass" else text
        file.append(pysubs2.SSAEvent(round(1000 * start), round(1000 * end), text=text, name=name or ""))
    file.save(path)


def grid(path, cues, format="long_textgrid"):
    file = textgrid.Textgrid(0, 60)
    for name in dict.fromkeys(cue[3] for cue in cues):
        file.addTier(textgrid.IntervalTier(name, [cue[:3] for cue in cues if cue[3] == name], 0, 60))
    file.addTier(textgrid.PointTier("bell", [(2, "ding")], 0, 60))
    file.save(str(path), format, True)


def utf16_grid(path, cues):
    grid(path, cues, "short_textgrid")
    path.write_text(path.read_text("utf-8"), "utf-16")


def elan(path, cues):
    file = pympi.Eaf()
    file.add_linked_file("file:///C:/elsewhere/talk.wav", mimetype="audio/x-wav")
    file.add_linguistic_type("association", "Symbolic_Association", False)
    for name in {cue[3] for cue in cues}:
        file.add_tier(f"said by {name[0]}", part=name)
        file.add_tier(f"French {name[0]}", "association", f"said by {name[0]}")
    for start, end, text, name in cues:
        file.add_annotation(f"said by {name[0]}", round(1000 * start), round(1000 * end), text)
        file.add_ref_annotation(f"French {name[0]}", f"said by {name[0]}", round(1000 * start) + 1, "bonjour")
    file.to_file(str(path))


def stm(path, cues):
    lines = [f"talk 1 {name} {start} {end} <o,f0,male> {text}\n" for start, end, text, name in cues]
    write(
        path,
        "".join([";; a comment\n", "talk 1 inter_segment_gap 0 1 ignore_time_segment_in_scoring\n", *lines]),
    )


WRITERS = {
    **dict.fromkeys(("talk.srt", "talk.de.vtt", "talk.wav.srt", "talk.ass"), subtitles),
    "talk.TextGrid": grid,
    "TALK.textgrid": utf16_grid,
    "session.eaf": elan,
    "all.stm": stm,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_segments_and_leaves_out_overlaps(tmp_path, name):
    folder = write_clip(tmp_path / "corpus/talk.wav", 10).parent
    WRITERS[name](folder / name, [*TURNS, (6, 8, "But I", "Ann"), (7, 9, "No no", "Bob")])
    assert rows(folder) == (EXPECTED, {"two people talk at once": 2})


def test_webvtt_as_meeting_tools_write_it(tmp_path):
    folder = write_clip(tmp_path / "corpus/talk.wav", 10).parent
    write(
        folder / "talk.vtt",
        "\ufeffWEBVTT - a title\r\n\r\n9f3a/12-0\r\n00:01.000 --> 00:02.500 align:start\r\n"
        "<v.loud Ann>Good <00:01.500>mor<i.blue>ning</i>.<00:02.000></v>\r\n\r\nNOTE nobody says this\r\n\r\n"
        "9f3a/13-0\r\n00:00:03.500 --> 00:00:05.000\r\n<v Bob>Sch&ouml;n,\r\nthanks.\r\n",
    )
    assert rows(folder) == (EXPECTED, {})


@pytest.mark.parametrize(
    "style", ['<font color="#ff0">{}: {}</font>', "{}\u00a0: {} (laughs)", "{}: {} [inaudible 00:00:04]"]
)
def test_colours_and_remarks_are_no_words(tmp_path, style):
    folder = write_clip(tmp_path / "corpus/talk.wav", 10).parent
    times = "00:00:01,000 --> 00:00:02,500", "00:00:03,500 --> 00:00:05,000"
    cues = [f"1\n{span}\n{style.format(turn[3], turn[2])}\n" for span, turn in zip(times, TURNS, strict=True)]
    write(folder / "talk.srt", "\n".join(cues))
    assert rows(folder) == (EXPECTED, {})


def test_rolling_captions_say_each_line_once(tmp_path):
    folder = write_clip(tmp_path / "corpus/ann/talk.wav", 5).parents[1]
    write(
        folder / "ann/talk.en.vtt",
        "WEBVTT\n\n00:00.000 --> 00:01.990\n \none<00:00:01.000><c> two</c>\n\n00:01.990 --> "
        "00:02.000\none two\n \n\n00:02.000 --> 00:04.000\none two\nthree<00:00:03.000><c> four</c>\n",
    )
    assert rows(folder)[0] == [("ann", "one two three four", 0, 4)]


def test_cues_are_joined_up_to_a_window_beside_a_video(tmp_path):
    (folder := tmp_path / "corpus/ann").mkdir(parents=True)
    encode(folder / "talk.mkv", "matroska", "flac", tone(70))
    subtitles(folder / "talk.srt", [(2 * at, 2 * at + 1.9, str(at + 1), None) for at in range(34)])
    segments, _ = rows(folder.parent)
    assert " ".join(text for _, text, *_ in segments).split() == [str(at + 1) for at in range(34)]
    assert [(speaker, round(seconds)) for speaker, _, _, seconds in segments] == [
        ("ann", 28),
        ("ann", 28),
        ("ann", 12),
    ]


def test_subtitles_count_from_the_picture_where_the_sound_starts_later(tmp_path):
    (folder := tmp_path / "corpus/ann").mkdir(parents=True)
    with av.open(folder / "talk.mkv", "w") as file:
        picture = file.add_stream("ffv1", rate=1, width=16, height=16)
        sound = file.add_stream("flac", rate=16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.float32([tone(3)]), format="flt", layout="mono")
        frame.rate, frame.pts = 16000, 4 * 16000
        file.mux([*picture.encode(av.VideoFrame(16, 16)), *picture.encode(None)])
        file.mux([*sound.encode(frame), *sound.encode(None)])
    subtitles(folder / "talk.srt", [(5, 6.5, "Yes.", None)])
    assert rows(folder.parent) == ([("ann", "yes", 1, 1.5)], {})


def test_a_speaker_goes_on_until_another_may_have_begun(tmp_path):
    folder = write_clip(tmp_path / "corpus/talk.wav", 20).parent
    texts = [
        "ANN: One.",
        "He said: two.",
        r"- Three.\N- Four.",
        "Five.",
        r"BOB: Six.\NAnn: Seven.",
        "Ann: Eight.",
    ]
    subtitles(folder / "talk.srt", [(2 * at, 2 * at + 1, text, None) for at, text in enumerate(texts)])
    segments, skipped = rows(folder)
    assert [row[:2] for row in segments] == [("ANN", "one"), ("ANN", "he said two"), ("ANN", "eight")]
    assert skipped == {"two speakers in one cue": 2, "no speaker named": 1}


def test_the_sides_of_a_call_may_talk_at_once(tmp_path):
    write_call(tmp_path / "corpus/sph/call.wav", 3)
    write(
        tmp_path / "corpus/stm/call.stm",
        "call a 47-a 0 2 hello\ncall b 47-b 1 3 { @ / um } { hi / hey }\n"
        "call a 47-a 2 3 IGNORE_TIME_SEGMENT_IN_SCORING\n",
    )
    manifests, skipped = prepared(tmp_path / "corpus", tmp_path / "out")
    assert [(row.speaker, row.text) for row in manifests["corpus"]] == [("47-a", "hello"), ("47-b", "hi")]
    assert (levels(manifests["corpus"]), skipped) == ([0.25, 0.5], {})


def test_a_forced_aligners_words_are_joined_and_its_phones_ignored(tmp_path):
    folder = write_clip(tmp_path / "corpus/ann/talk.wav", 3).parents[1]
    grid(
        folder / "ann/talk.TextGrid",
        [(1, 1.5, "go", "words"), (1.5, 2, "on", "words"), (1, 2, "G", "phones"), (1, 1.2, "T", "tonic")],
    )
    assert rows(folder) == ([("ann", "go on", 1, 1)], {})


def test_speech_without_words_still_overlaps(tmp_path):
    folder = write_clip(tmp_path / "corpus/talk.wav", 10).parent
    grid(folder / "talk.TextGrid", [*TURNS, (6, 8, "But I", "Ann"), (7, 9, "[inaudible]", "Bob")])
    assert rows(folder) == (EXPECTED, {"two people talk at once": 2})


def test_a_translation_is_not_taken_for_the_transcript(tmp_path):
    folder = write_clip(tmp_path / "corpus/ann/talk.wav", 3).parents[1]
    for code, text in (("en", "yes"), ("fr", "oui")):
        subtitles(folder / f"ann/talk.{code}.srt", [(1, 2, text, None)])
    with pytest.raises(FedvoxError, match=r"subtitles in en, fr.*--language"):
        rows(folder)
    assert rows(folder, language="fr") == ([("ann", "oui", 1, 1)], {})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("talk.srt", "1\n00:00:01,000 --> 00:0x:02,000\nyes\n", r"talk\.srt, line 2: cannot read the times"),
        ("talk.srt", "This is only some plain text of mine.", "no line of times"),
        ("talk.stm", "talk 1 ann one two yes\n", r"talk\.stm, line 1"),
        ("talk.TextGrid", "no grid", "as a TextGrid"),
        ("talk.eaf", "<ANNOTATION", "as an ELAN file"),
    ],
)
def test_a_damaged_transcript_is_named(tmp_path, name, content, message):
    folder = write_clip(tmp_path / "corpus/talk.wav", 3).parent
    write(folder / name, content)
    with pytest.raises(FedvoxError, match=message):
        rows(folder)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Visit notes\nDoctor: Hello.\nSit down.\n[00:05] Mrs Lee: Yes.", "Doctor Doctor Mrs_Lee"),
        ("Doctor: Hello. Patient: Hi. Doctor: Sit.", "Doctor Patient Doctor"),
        ("Speaker 1  0:03\nHello.\n\nSpeaker 2  0:05\nHi.", "Speaker_1 Speaker_2"),
        ("**Ann** (nurse): Hello.\n**Bob**: At 10:30.", "Ann Bob"),
        ("医生：你好。\n患者：你好。", "医生 患者"),
        ("Diagnosis: flu.\nPlan: rest.\nPlan: drink.", "None None None"),
        ("Chapter 33: Roman bandits.\nHe said: go.", "None None"),
        ("Anamnese: gut.\nBefund: gut.\nTherapie: keine.", "None None None"),
        ("Come in.\nDoctor: Hello.", "Doctor Doctor"),
        ("Remember: buy milk.", "None"),
        ("Doctor: Hello.\nPatient's wife: Hi.\nLee, Ann: Hi.", "Doctor Patient's_wife Lee,_Ann"),
        ("Dr. Lee: Hello. Ms. Wong: Hi. Dr. Lee: Sit. Ms. Wong: Yes.", "Dr._Lee Ms._Wong Dr._Lee Ms._Wong"),
        ("ann: hello\n0036: hi\nann: sit\n0036: yes", "ann 0036 ann 0036"),
        ("Q. Where?\nA. Here.\nQ. When?\nA. Now.", "Q A Q A"),
        ("The\ndoctor\nsaw\nthe\npatient\nthen", "None None None None None None"),
        ("Answer: no.\nBoth are late.", "None None"),
    ],
)
def test_names_before_colons_are_speakers_and_headings_are_not(text, expected):
    assert " ".join(str(label).replace(" ", "_") for label, _ in paragraphs(text)) == expected


@pytest.mark.parametrize(
    "style",
    [
        "[{label}] {words}",
        "{label} - {words}",
        "{label}\t{words}",
        "{label}\n{words}\n",
        "{label}\u202f: {words}",
        "{number}. {label}: {words}",
        "1{number}:30 {label}: {words}",
        "{label}:\n1{number}:30 {words}",
        "00:00:0{number} - 00:00:0{number} {label}: {words}",
        "[00:0{number}.000 --> 00:0{number}.900] {label}: {words}",
        "{number}\n00:00:0{number},000 --> 00:00:0{number},900\n{label}: {words}\n",
    ],
)
def test_turns_as_typists_and_their_tools_lay_them_out(style):
    turns = [("Doctor", "Come at 10:30."), ("Patient", "Yes - in 2 days."), ("Doctor", "Good.")]
    lines = (style.format(number=at, label=label, words=words) for at, (label, words) in enumerate(turns, 1))
    assert paragraphs("\n".join(lines)) == turns


def test_a_dictated_list_keeps_its_numbers():
    lines = ["1. Aspirin.", "2. Rest.", "3. Water.", "10:30 suits me."]
    assert paragraphs("\n".join(lines)) == [(None, line) for line in lines]
