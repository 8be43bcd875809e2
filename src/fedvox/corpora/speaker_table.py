"""The table of --speakers: what it says of each person, and who speaks in which recording."""

import unicodedata
from functools import lru_cache
from pathlib import Path

from fedvox.corpora.readers.listing import ALWAYS_KEPT, column_name
from fedvox.corpora.readers.tables.columns import AUDIO, LABEL, SPEAKER, TEXT, Columns, Table
from fedvox.corpora.readers.tables.finding import find_tables
from fedvox.corpora.readers.transcripts.roles import is_role
from fedvox.errors import FedvoxError
from fedvox.manifest.rows import OWN_KEYS

LEAVE_OUT = "-"  # in place of a speaker's id

_PERSON = (*SPEAKER, "id", "personid", "participantid", "subjectid")
_AFTER_ROLE = ("", "id", "no", "number", "name")  # as in a column "Patient no."


class SpeakerTable:
    """A row describes a person. With a recording or a label, it also says where that person speaks."""

    def __init__(self, path: Path, columns: Columns) -> None:
        if not path.is_file():
            raise FedvoxError(f"There is no file {path}. Check the path after --speakers.")
        self.path = path
        self.described: dict[str, dict[str, str]] = {}  # the kept columns of each person
        self._speaking: dict[tuple[str, str], str] = {}  # by recording and label. Either may be "".
        self._of_recordings: dict[str, dict[str, dict[str, str]]] = {}  # the same, by person and recording
        tables = find_tables(path, columns, path.parent, _PERSON + AUDIO)
        if not tables:
            raise FedvoxError(
                f"{path} has no column of speakers' ids. Call it `speaker`, or name it with --column "
                "speaker=NAME. The file is a CSV, TSV or Parquet table, or a workbook."
            )
        # The corpus's own sheet may lie in the same workbook.
        for table in [table for table in tables if set(TEXT).isdisjoint(table.names)] or tables:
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
        """A recording that the table does not list gets what it says of that person's first."""
        by_recording = self._of_recordings.get(person, {})
        first = next(iter(by_recording.values()), {})
        own = by_recording.get(self._listed_as(audio), first) if by_recording else {}
        return self.described.get(person, {}) | own

    @property
    def columns(self) -> set[str]:
        of_recordings = (kept for own in self._of_recordings.values() for kept in own.values())
        return set[str]().union(*self.described.values(), *of_recordings)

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
                self._of_recordings.setdefault(person, {})[recording] = kept
                self.described.setdefault(person, {})
            elif person and (kept or person not in self.described):
                known = self.described.setdefault(person, {})
                if differing := [key for key in kept if known.setdefault(key, kept[key]) != kept[key]]:
                    raise FedvoxError(
                        f"{origin} gives {person} a second, different {differing[0]}. Keep the right row."
                    )
        self.described.pop(LEAVE_OUT, None)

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
