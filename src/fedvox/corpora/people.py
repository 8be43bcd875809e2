"""Who is who: the person behind each of a transcript's labels."""

import csv
import io
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fedvox.corpora.readers.listing import Entry
from fedvox.corpora.readers.transcripts.roles import is_role
from fedvox.corpora.speaker_table import LEAVE_OUT, SpeakerTable
from fedvox.errors import FedvoxError, Unusable, log
from fedvox.outputs import Output

LEFT_OUT = "speaker left out by --speakers"
NOBODY = "(left out)"  # the speaker of a turn that is aligned only to keep its speech out of the others'

_EXAMPLES = 10


@dataclass(frozen=True)
class Unmatched:
    """The ids that only one side of --speakers has."""

    not_in_table: list[str]
    not_in_corpus: list[str]


class People:
    """Gives entries their speakers. A role is no person, so it is never taken for one across recordings."""

    def __init__(self, table: SpeakerTable | None) -> None:
        self.table = table
        self._spellings: dict[str, str] = {}  # the first of each name
        self._roles: dict[tuple[str, str], str] = {}  # each that is nobody yet, by recording and spelling
        # The names that are taken for ids, by recording and by the speaker of its folder or its row
        self._names: dict[tuple[str, str | None], dict[str, str]] = {}
        self._stated: set[str] = set()  # the ids that a folder or a table has given
        self._heard: dict[str, None] = {}
        self._with_own_speaker: set[str] = set()  # recordings in which a label is their stated speaker

    def identified(self, entry: Entry) -> Entry:
        label, kept = entry.label, entry.kept
        stated = self._assigned(entry.audio, None) or entry.speaker
        person = self._assigned(entry.audio, label) if label else stated
        if label and not person and stated and _spelling(stated) in (_spelling(label), LEAVE_OUT):
            person = stated
        if person == LEAVE_OUT and self.table:
            raise Unusable(LEFT_OUT)
        if person:
            self._stated.add(person)
            if label and person == stated:
                self._with_own_speaker.add(entry.audio)
        elif label and is_role(label):
            role = self._roles.setdefault((entry.audio, _spelling(label)), label)
            person = f"{Path(entry.audio).stem}/{role}"
        elif label:
            person = self._spellings.setdefault(_spelling(label), unicodedata.normalize("NFC", label))
            self._names.setdefault((entry.audio, stated), {}).setdefault(person, label)
        if self.table and (spoke := entry.true_speaker or person):
            self._heard[spoke] = None
            kept = {**kept, **self.table.kept(entry.audio, spoke)}
        return entry._replace(speaker=person, kept=kept)

    def check_labels(self, recordings: int, form: Output) -> None:
        """Refuse labels that could merge or split people, and leave a `form` to say who has them."""
        roles = [(audio, role) for (audio, _), role in self._roles.items() if recordings > 1]
        if unknown := [*roles, *self._doubtful_names()]:
            audio, label = unknown[0]
            cause = (
                f"Transcripts name their speakers by role ({_listed(role for _, role in roles)}), and "
                f"nothing says who is {label} in {audio}. One id for a role would merge different people, "
                "and one for each recording would split a person, whose guarantee would then not hold"
                if roles
                else f"The transcript of {audio} names {label}, who may be a speaker to whom a folder or a "
                "table gives another id. Under two ids, a person's guarantee would not hold"
            )
            cure = "Give --speakers a table with the columns recording, label and speaker"
            with suppress(FedvoxError):  # The user may have begun to fill it in.
                form.check().write_text(_form(unknown), private=True)
                cure = f"Fill in the column `speaker` of {form.path}, and add --speakers {form.path}"
            raise FedvoxError(
                f"{cause}. {cure}. Give one person the same id everywhere, or {LEAVE_OUT} to leave their "
                "speech out."
            )
        counts = Counter(person for names in self._names.values() for person in names)
        if shared := [person for person, count in counts.most_common() if count > 1]:
            log.info(
                f"Each of these names is taken for one person in all recordings: {_listed(shared)}. If "
                "several people have one, give --speakers a table with the columns recording, label and "
                "speaker."
            )

    def _assigned(self, audio: str, label: str | None) -> str | None:
        return self.table.person(audio, label) if self.table else None

    def _doubtful_names(self) -> Iterator[tuple[str, str]]:
        """Those spelt like a stated id, and those of a recording whose stated speaker is under none."""
        spelt = set(map(_spelling, self._stated)) if self._names else set()
        for (audio, stated), names in self._names.items():
            is_missed = stated in self._stated and audio not in self._with_own_speaker
            for person, label in names.items():
                if person not in self._stated and (is_missed or _spelling(person) in spelt):
                    yield audio, label

    def unmatched(self) -> Unmatched | None:
        """It also warns of them."""
        if not self.table:
            return None
        listed = self.table.described.keys() | self.table.assigned
        unmatched = Unmatched(
            [person for person in self._heard if person not in listed],
            [person for person in self.table.described if person not in self._heard],
        )
        for ids, problem in (
            (unmatched.not_in_table, f"Speakers of the corpus who are not in {self.table.path}"),
            (unmatched.not_in_corpus, f"Ids in {self.table.path} that match no speaker"),
        ):
            if ids:
                log.warning(f"{problem} ({len(ids):,}): {_listed(ids)}.")
        for person, similar in _similar(unmatched):
            log.warning(
                f"Ids are compared as text, so {similar} is not {person}. If they are one person, correct "
                "the table, and format that column as text."
            )
            break
        return unmatched


def _similar(unmatched: Unmatched) -> Iterator[tuple[str, str]]:
    """A spreadsheet drops leading zeros."""
    listed = {person.casefold().lstrip("0"): person for person in unmatched.not_in_corpus}
    for person in unmatched.not_in_table:
        if similar := listed.get(person.casefold().lstrip("0")):
            yield person, similar


def _spelling(label: str) -> str:
    """Dr. Lee and DR LEE are one person."""
    return " ".join(re.split(r"[\s._,]+", unicodedata.normalize("NFC", label).casefold())).strip()


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_EXAMPLES]) + ", ..." * (len(distinct) > _EXAMPLES)


def _form(labels: list[tuple[str, str]]) -> str:
    """A spreadsheet takes no cell that starts with ./ or with a space for a formula."""
    root = os.path.commonpath([Path(audio).parent for audio, _ in labels])
    rows = [
        (f"./{Path(audio).relative_to(root)}", " " * (not label[0].isalnum()) + label, "")
        for audio, label in labels
    ]
    with io.StringIO() as text:
        csv.writer(text, lineterminator="\n").writerows([("recording", "label", "speaker"), *rows])
        return "\ufeff" + text.getvalue()
