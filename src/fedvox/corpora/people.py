"""Who is who: the person behind each of a transcript's labels, and what a table of speakers says of them."""

import csv
import io
import os
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from fedvox.corpora.readers.listing import ALWAYS_KEPT, Entry, column_name
from fedvox.corpora.readers.tables.columns import AUDIO, LABEL, SPEAKER, Columns, Table
from fedvox.corpora.readers.tables.finding import find_tables
from fedvox.corpora.readers.transcripts.turns import is_role
from fedvox.errors import FedvoxError, Unusable, log
from fedvox.manifest.rows import OWN_KEYS
from fedvox.outputs import Output

_PERSON = (*SPEAKER, "id", "personid", "participantid", "subjectid")
_AFTER_ROLE = ("", "id", "no", "number", "name")  # as in a column "Patient no."
_LEFT_OUT = "-"
_EXAMPLES = 10


@dataclass(frozen=True)
class Unmatched:
    """The ids that only one side of --speakers has."""

    not_in_table: list[str]
    not_in_corpus: list[str]


class SpeakerTable:
    """A row describes a person. With a recording or a label, it also says where that person speaks."""

    def __init__(self, path: Path, columns: Columns) -> None:
        if not path.is_file():
            raise FedvoxError(f"There is no file {path}. Check the path after --speakers.")
        self.path = path
        self.described: dict[str, dict[str, str]] = {}  # the kept columns of each person
        self._speaking: dict[tuple[str, str], str] = {}  # by recording and label. Either may be "".
        self._of_recording: dict[
            tuple[str, str], dict[str, str]
        ] = {}  # kept columns, by recording and person
        tables = find_tables(path, columns, path.parent, _PERSON + AUDIO)
        if not tables:
            raise FedvoxError(
                f"{path} has no column of speakers' ids. Call it `speaker`, or name it with --column "
                "speaker=NAME. The file is a CSV, TSV or Parquet table, or a workbook."
            )
        for table in tables:
            self._read(table)
        self._recordings = {recording for recording, _ in self._speaking}
        self.assigned = set(self._speaking.values())
        self._listed_as = lru_cache(maxsize=1024)(self._find_recording)

    def person(self, audio: str, label: str | None) -> str | None:
        """Who speaks in a recording, under a label or without one."""
        if not self._speaking:
            return None
        recording, key = self._listed_as(audio), column_name(label or "")
        keys = [(recording, key + word) for word in (_AFTER_ROLE if label else [""])] + [("", key)]
        return next(filter(None, map(self._speaking.get, keys)), None)

    def kept(self, audio: str, person: str) -> dict[str, str]:
        own = self._of_recording and self._of_recording.get((self._listed_as(audio), person))
        return own or self.described.get(person, {})

    def _read(self, table: Table) -> None:
        by_recording = not set(AUDIO).isdisjoint(table.names)
        label_names = LABEL if by_recording else LABEL[:1]  # Elsewhere, a role describes the person.
        used = {
            next((name for name in role if name in table.names), "") for role in (_PERSON, AUDIO, label_names)
        }
        others = {
            name: title
            for name, title in zip(table.names, table.titles, strict=True)
            if name and name not in used
        }
        titles = {name: column_name(title) for name, title in zip(table.names, table.titles, strict=True)}
        for origin, cells in table.rows(_PERSON, AUDIO, label_names, *((name,) for name in others)):
            if cells is None:
                raise FedvoxError(
                    f"{origin} has more cells than the header. Quote a cell that holds the delimiter."
                )
            person, listed, label, *values = (unicodedata.normalize("NFC", cell) for cell in cells)
            recording = listed.replace("\\", "/").removeprefix("./").casefold()
            kept = {
                _manifest_key(name, others[name]): value
                for name, value in zip(others, values, strict=True)
                if value
            }
            if recording:  # A column may be headed by a role, and hold whoever has it.
                stated = dict(zip(others, values, strict=True)) | {
                    name: person for name in used if name in _PERSON
                }
                for name, value in stated.items():
                    if (
                        value
                        and name
                        and titles[name] not in _PERSON
                        and any(is_role(titles[name].removesuffix(word)) for word in _AFTER_ROLE)
                    ):
                        self._assign(origin, (recording, titles[name]), value)
            if person and (recording or label):
                self._assign(origin, (recording, column_name(label)), person)
            if person and recording:
                self._of_recording[recording, person] = kept
                self.described.setdefault(person, kept)
            elif person and (kept or person not in self.described):
                known = self.described.setdefault(person, {})
                if differing := [key for key in kept if known.setdefault(key, kept[key]) != kept[key]]:
                    raise FedvoxError(
                        f"{origin} gives {person} a second, different {differing[0]}. Keep the right row."
                    )
        self.described.pop(_LEFT_OUT, None)

    def _assign(self, origin: str, place: tuple[str, str], person: str) -> None:
        if self._speaking.setdefault(place, person) != person:
            raise FedvoxError(
                f"{origin} names {person}, where an earlier row names {self._speaking[place]}. Give each a "
                "`label`: what the transcript calls them."
            )

    def _find_recording(self, audio: str) -> str:
        """The table may give any end of its path, with or without the extension."""
        parts = unicodedata.normalize("NFC", audio).casefold().split("/")
        ends = ("/".join(parts[start:]) for start in range(len(parts)))
        return next(
            (
                name
                for end in ends
                for name in (end, end.rpartition(".")[0])
                if name and name in self._recordings
            ),
            "",
        )


def _manifest_key(name: str, title: str) -> str:
    key = next((key for key, names in ALWAYS_KEPT.items() if name in names), title)
    return f"speaker_{key}" if key in OWN_KEYS else key


class People:
    """Gives entries their speakers. A role is no person, so it is never taken for one across recordings."""

    def __init__(self, table: SpeakerTable | None) -> None:
        self.table = table
        self._spellings: dict[str, str] = {}  # so that ANN and Ann are one person
        self._with_roles: set[str] = set()  # recordings
        self._unknown: dict[tuple[str, str], str] = {}  # each role that is nobody yet, by recording
        self._heard: dict[str, None] = {}

    def identified(self, entry: Entry) -> Entry:
        label, kept = entry.label, entry.kept
        person = self.table.person(entry.audio, label) if self.table else None
        if person == _LEFT_OUT:
            raise Unusable("speaker left out by --speakers")
        if label and is_role(label):
            self._with_roles.add(entry.audio)
            if not person:
                role = self._unknown.setdefault((entry.audio, label.casefold()), label)
                person = f"{Path(entry.audio).stem}/{role}"
        elif label and not person:
            person = self._spellings.setdefault(label.casefold(), unicodedata.normalize("NFC", label))
        person = person or entry.speaker
        if self.table and (spoke := entry.true_speaker or person):
            self._heard[spoke] = None
            kept = {**kept, **self.table.kept(entry.audio, spoke)}
        return entry._replace(speaker=person, kept=kept)

    def check_roles(self, form: Output) -> None:
        """Refuse roles in several recordings, and leave a `form` on which the user can say who has them."""
        if not (self._unknown and len(self._with_roles) > 1):
            return
        roles = list(dict.fromkeys(self._unknown.values()))
        cure = "Give --speakers a table with the columns recording, label and speaker"
        with suppress(FedvoxError):  # The user may have begun to fill it in.
            form.check().write_text(self._form(), private=True)
            cure = f"Fill in the column `speaker` of {form.path}, and add --speakers {form.path}"
        raise FedvoxError(
            f"{len(self._with_roles):,} recordings name their speakers by role "
            f"({', '.join(roles[:_EXAMPLES])}), and nothing says who is {roles[0]} in "
            f"{next(iter(self._unknown))[0]}. One id for a role would merge different people, and one for "
            f"each recording would split a person, whose guarantee would then not hold. {cure}. Give one "
            f"person the same id everywhere, or {_LEFT_OUT} to leave their speech out."
        )

    def _form(self) -> str:
        root = os.path.commonpath([str(Path(audio).parent) for audio in self._with_roles])
        with io.StringIO() as text:
            # A spreadsheet takes no cell that starts with ./ for a formula.
            rows = [
                (f"./{Path(audio).relative_to(root)}", role, "") for (audio, _), role in self._unknown.items()
            ]
            csv.writer(text, lineterminator="\n").writerows([("recording", "label", "speaker"), *rows])
            return "\ufeff" + text.getvalue()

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
                log.warning(
                    f"{problem} ({len(ids):,}): "
                    f"{', '.join(ids[:_EXAMPLES])}{', ...' * (len(ids) > _EXAMPLES)}."
                )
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
