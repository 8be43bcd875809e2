"""Telling who speaks from the labels, such as names before colons, that start a transcript's turns."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

import regex

from fedvox.corpora.readers.transcripts.annotations import CLOCK, is_remark, without_margin, without_stamps
from fedvox.corpora.readers.transcripts.roles import is_plain_role, is_role
from fedvox.text.style import SENTENCE_ENDS

Passage = tuple[str | None, str]  # what the transcript calls its speaker, and its words

# What stands before a colon in a form or a dictation. Taken for speakers, they would split one person.
_HEADING = re.compile(
    r"(?:note|n\.?b|p\.?s|warning|example|title|date|time|duration|location|place|file|recording|transcript"
    r"|transcriber|name|age|dob|re|topic|summary|history|complaint|examination|exam|findings|impression|result"
    r"|assessment|diagnosis|plan|medication|allergie|treatment|follow-up|subjective|objective|conclusion"
    r"|chapter|part|section|step|page|item|participants|present|attendee|https?)s?\b",
    re.IGNORECASE,
)
# These roles more often number a list or start a sentence, unless they come again.
_DOUBTFUL_ROLE = re.compile(r"..?|(?:question|answer|both|all|everyone|service)\b.*", re.IGNORECASE)
_WORD = r"[\p{L}\p{N}][\p{L}\p{M}\p{N}_'’.#-]*+"
_NAME = rf"(?P<label>{_WORD}(?:,? {_WORD}){{0,3}})"
_COLON = rf"\**(?: ?\([^()\n]{{1,30}}\)| {CLOCK})?\**\]?\p{{Zs}}?(?::(?!\d|//)|：)\**"
# Such as "[00:12] Doctor:", "**Dr. Lee** (nurse):", and "Speaker 1  0:03" on a line of its own.
_LINE_LABEL = regex.compile(
    rf"^[ \t>*\[–—-]*+(?:{CLOCK}(?:[ \t–-]+{CLOCK})?[ \t–-]*)?[*\[]*{_NAME}(?:{_COLON}|[ \t]+{CLOCK}[ \t]*$)",
    regex.MULTILINE,
)
_INLINE_LABEL = regex.compile(
    rf"(?<=[{SENTENCE_ENDS}\]]['\"”]? {{0,3}})(?P<label>(?:(?i:dr|mrs?|ms|prof)\. )?"
    rf"\p{{L}}[\p{{L}}\p{{M}}_]*+(?: \p{{Lu}}[\p{{L}}\p{{M}}]*+)?(?: ?\d+)?){_COLON}"
)
# Labels without a colon: "[Doctor] ", "Doctor - ", "Doctor" before a tab or on a line of its own, and "Q. "
_OTHER_STYLES = [
    regex.compile(rf"^[ \t]*{style}", regex.MULTILINE)
    for style in (
        rf"\[{_NAME}\](?=[ \t]*[\p{{L}}\p{{N}}])",
        rf"{_NAME} [-–—] ",
        rf"{_NAME} *\t",
        rf"(?!\p{{Ll}}){_NAME}(?<!\.)[ \t]*(?=\n+[ \t]*[^\s\p{{Ll}}])",
        r"(?P<label>[QA])\.[ \t]",
    )
]
_PARTICLES = ("de", "van", "von", "der", "da", "di", "la", "al", "bin")


def with_colons(texts: Sequence[str]) -> Sequence[str]:
    """Labels of another style get a colon, if two speakers have that style and one of them is a role."""
    for style in _OTHER_STYLES:
        counts = Counter(match["label"] for text in texts for match in style.finditer(text))
        roles = {label for label in counts if _is_sure_role(label) or (is_role(label) and counts[label] > 1)}
        names = {label for label in counts if counts[label] > 1 and _is_name(label) and not is_remark(label)}
        if roles and len(labels := roles | names | set(filter(is_role, counts))) > 1:
            texts = [style.sub(partial(_with_colon, labels), text) for text in texts]
    return texts


def _with_colon(labels: set[str], match: regex.Match[str]) -> str:
    return f"{match['label']}: " if match["label"] in labels else match[0]


def speaker_labels(texts: Sequence[str]) -> set[str]:
    """The words before colons that name speakers, in the cues or the lines of one transcript."""
    starts: list[str] = []
    inside: list[str] = []
    for text in texts:
        at_starts = {match.end(): match["label"] for match in _LINE_LABEL.finditer(text)}
        starts += at_starts.values()
        inside += [match["label"] for match in _INLINE_LABEL.finditer(text) if match.end() not in at_starts]
    counts = Counter(label.casefold() for label in starts + inside)
    recurring = {label for label in starts + inside if counts[label.casefold()] > 1}
    names = {label for label in starts if is_role(label) or _is_name(label)}
    if 2 * len(starts) > len(texts) and len(recurring) > 1:  # Then ids and small letters are names too.
        names |= recurring.intersection(starts)
    names = {label for label in names if not _HEADING.match(label)}
    opens_dialogue = len(names) == 2 and _LINE_LABEL.match(texts[0].lstrip())
    if not (opens_dialogue or names & recurring or any(map(_is_sure_role, names))):
        return set()
    others = {label for label in inside if is_plain_role(label) or (label in recurring and _is_name(label))}
    return {label.casefold() for label in names | others if not _HEADING.match(label)}


def opening_name(cues: Sequence[str]) -> set[str]:
    """Subtitles name their speaker in the first cue, and then only when another one speaks."""
    match = _LINE_LABEL.match(cues[0].lstrip()) if cues[1:] else None
    if not match or _HEADING.match(match["label"]):
        return set()
    labels = [match["label"] for cue in cues for match in _LINE_LABEL.finditer(cue)]
    return {
        label.casefold()
        for label in labels
        if (_is_name(label) or (len(labels) >= len(cues) and " " not in label)) and not _HEADING.match(label)
    }


def _is_sure_role(label: str) -> bool:
    return is_plain_role(label) and not _DOUBTFUL_ROLE.fullmatch(label)


def _is_name(label: str) -> bool:
    words = label.split()
    if len(words) == 1:
        return (
            not label[0].isdigit()
            and len(label) <= (30 if label.lower() != label.upper() else 12)
            and not (label.isalpha() and label.islower())
        )
    return all(word[0].isalpha() and (not word[0].islower() or word in _PARTICLES) for word in words)


def turns(text: str, labels: Iterable[str]) -> list[Passage]:
    """A text, divided where one of the `speaker_labels` stands. What comes before the first has None."""
    matches = {
        match.end(): match for pattern in (_INLINE_LABEL, _LINE_LABEL) for match in pattern.finditer(text)
    }
    passages: list[Passage] = []
    label, start = None, 0
    for _, match in sorted(matches.items()):
        if match["label"].casefold() in labels and match.start() >= start:
            passages.append((label, text[start : match.start()]))
            label, start = match["label"], match.end()
    passages.append((label, text[start:]))
    return [(label, without_stamps(words).strip()) for label, words in passages if label or words.strip()]


def paragraphs(text: str) -> list[Passage]:
    """The lines of a transcript without times. What precedes the first of several speakers is left out."""
    (text,) = with_colons([without_margin(text)])
    labels = speaker_labels([line for line in text.splitlines() if line.strip()])
    passages = turns(text, labels)
    only = next((label for label, _ in passages if label), None) if len(labels) == 1 else None
    return [
        (label or only, line)
        for label, words in passages
        if label or len(labels) < 2
        for line in words.splitlines()
        if line.strip()
    ]
