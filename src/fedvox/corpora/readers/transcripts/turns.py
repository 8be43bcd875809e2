"""Telling who speaks from the names before colons, and a role from a person's name."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import regex

from fedvox.text.style import SENTENCE_ENDS

Passage = tuple[str | None, str]  # what the transcript calls its speaker, and its words

# What a transcript calls whoever has that part in it. Any other label is taken for a name, and one that is
# a role after all joins several people into one user, which does not weaken anybody's guarantee.
_ROLE = regex.compile(
    r"(?i:(?:(?:unknown|unidentified|male|female|the) )*(?:"
    r"doctor|dr|doc|physician|clinician|gp|nurse|therapist|counsell?or|psychologist|surgeon|dentist|pharmacist"
    r"|provider|patient|pt|pat|client|carer|caregiver|relative|parent|mother|father|mum|mom|dad|child|chi"
    r"|agent|operator|advis[eo]r|rep|representative|assistant|receptionist|dispatcher|support|sales|staff"
    r"|customer|caller|callee|user|interviewer|interviewee|int|inv|par|respondent|resp|participant|subject"
    r"|researcher|informant|consultant|moderator|facilitator|host|guest|presenter|narrator|announcer|reporter"
    r"|interpreter|teacher|tutor|student|pupil|chair|judge|court|witness|counsel|lawyer|officer|candidate"
    r"|speaker|spk|spkr|person|voice|man|woman|boy|girl|male|female|unknown|other|left|right|channel|tier"
    r"|arzt|ärztin|patientin|kunde|kundin|anrufer(?:in)?|berater(?:in)?|sprecher(?:in)?|befragter?|interviewerin"
    r"|médecin|docteur|patiente|cliente|conseill(?:er|ère)|infirmi(?:er|ère)|locut(?:eur|rice)|enquêt(?:eur|rice)"
    r"|médic[oa]|doctora|doutora?|paciente|enfermei?r[oa]|agente|atendente|entrevistad(?:ora?|[oa])|hablante"
    r"|medico|dottore(?:ssa)?|paziente|operat(?:ore|rice)|arts|dokter|patiënt|klant|spreker|lekarz|pacjent(?:ka)?"
    r"|läkare|læge|lege|pasient|lääkäri|potilas|doktor|hasta|müşteri|bác sĩ|bệnh nhân|pasien"
    r"|врач|доктор|пациент(?:ка)?|клиент|оператор|интервьюер|респондент|спикер|лікар|пацієнт|γιατρός|ασθενής"
    r"|医生|醫生|医师|患者|病人|护士|客服|客户|说话人|医師|医者|看護師|話者|お客様|의사|환자|상담원|고객|화자"
    r"|(?:ال)?(?:طبيب|دكتور|مريض|عميل|متحدث)ة?|پزشک|بیمار|רופאה?|מטופלת?|डॉक्टर|मरीज़?|रोगी|หมอ|แพทย์|ผู้ป่วย|คนไข้"
    r"))\.?(?:[ _#-]*(?:\d{1,2}|(?<=[ _-])(?:[A-Z]|(?i:one|two|three))))?|[A-Z]\d?|\d"
)
# What stands before a colon in a form or a dictation. Taken for speakers, they would split one person.
_HEADING = re.compile(
    r"(?:note|n\.?b|p\.?s|warning|example|title|date|time|duration|location|place|file|recording|transcript"
    r"|transcriber|name|age|dob|re|topic|summary|history|complaint|examination|exam|findings|impression|result"
    r"|assessment|diagnosis|plan|medication|allergie|treatment|follow-up|subjective|objective|conclusion|answer"
    r"|question|chapter|part|section|step|page|item|participants|present|attendee|https?)s?\b",
    re.IGNORECASE,
)
_CLOCK = r"[\[(]?\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?[\])]?"
_WORD = r"[\p{L}\p{N}][\p{L}\p{M}\p{N}_'’.#-]*+"
_NAME = rf"(?P<label>{_WORD}(?: {_WORD}){{0,3}})"
_COLON = rf"\**(?: ?\([^()\n]{{1,30}}\)| {_CLOCK})?\**\]? ?(?::(?!\d|//)|：)\**"
# Such as "[00:12] Doctor:", "**Dr. Lee** (nurse):", and "Speaker 1  0:03" on a line of its own.
_LINE_LABEL = regex.compile(
    rf"^[ \t>*\[–—-]*+(?:{_CLOCK}[ \t–-]*)?[*\[]*{_NAME}(?:{_COLON}|[ \t]+{_CLOCK}[ \t]*$)", regex.MULTILINE
)
_INLINE_LABEL = regex.compile(
    rf"(?<=[{SENTENCE_ENDS}\]]['\"”]? {{0,3}})(?P<label>\p{{L}}[\p{{L}}\p{{M}}_]*+(?: ?\d+)?){_COLON}"
)
# A time of day may be spoken, so only what no speaker says is taken for a time stamp.
_STAMP = re.compile(
    rf"^[ \t]*(?:{_CLOCK}(?=[ \t]*$)|0\d?:\d\d(?![:\d]))"
    r"|#?\b\d{1,2}:\d\d:\d\d(?:[.,-]\d+)?#?|\(\d\d?:\d\d\)",
    re.MULTILINE,
)
_PARTICLES = ("de", "van", "von", "der", "da", "di", "la", "al", "bin")


def is_role(label: str) -> bool:
    return bool(_ROLE.fullmatch(label))


def speaker_labels(texts: Sequence[str]) -> set[str]:
    """The words before colons that name speakers, in the cues or the whole text of one transcript."""
    starts = [match["label"] for text in texts for match in _LINE_LABEL.finditer(text)]
    inside = [match["label"] for text in texts for match in _INLINE_LABEL.finditer(text)]
    counts = Counter(label.casefold() for label in starts + inside)
    opens_with_label = bool(texts and _LINE_LABEL.match(texts[0].lstrip()))
    every_text = len(starts) >= len(texts) > 1
    names = {
        label
        for label in starts
        if is_role(label) or (_is_name(label, every_text) and not _HEADING.match(label))
    }
    # A single letter or digit more often numbers a list, unless it comes again.
    sure = {label for label in names if counts[label.casefold()] > 1 or (is_role(label) and len(label) > 2)}
    if not sure and not (opens_with_label and (len(names) == 2 or (names and len(texts) > 1))):
        return set()
    others = {
        label
        for label in inside
        if is_role(label) or (_is_name(label, False) and counts[label.casefold()] > 1)
    }
    return {label.casefold() for label in names | others if not _HEADING.match(label)}


def _is_name(label: str, any_case: bool) -> bool:
    words = label.split()
    if len(words) == 1:
        return (
            not label[0].isdigit()
            and len(label) <= (30 if label.lower() != label.upper() else 12)
            and (any_case or not label.isalpha() or not label.islower())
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
    return [(label, _STAMP.sub(" ", words).strip()) for label, words in passages if label or words.strip()]


def paragraphs(text: str) -> list[Passage]:
    """The lines of a transcript without times. What precedes the first of several speakers is left out."""
    passages = turns(text, labels := speaker_labels([text]))
    only = next((label for label, _ in passages if label), None) if len(labels) == 1 else None
    return [
        (label or only, line)
        for label, words in passages
        if label or len(labels) < 2
        for line in words.splitlines()
        if line.strip()
    ]
