"""What a table's columns go by, and which of them the user has named."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from fedvox.corpora.readers.listing import ALWAYS_KEPT, Keep, column_name
from fedvox.corpora.readers.tables.times import in_milliseconds, time_spellings
from fedvox.errors import FedvoxError
from fedvox.plugins import suggestion

# The names that a column goes by, best first, in lower case and without spaces or punctuation.
AUDIO = (
    *("audiofilepath", "audiopath", "path", "filepath", "filename", "wavfilename", "audiofile", "audio"),
    *("file", "wav", "clip", "audiofilename", "recording"),
)
TEXT = ("text", "sentence", "transcript", "transcription", "normalizedtext")
SPEAKER = ("speaker", "speakerid", "clientid", "spkid", "spk", "speakername", "userid", "user")
CHANNEL = ("channel", "channelid", "channelindex", "channelnumber", "audiochannel", "chan")
LABEL = ("label", "role")  # what a transcript calls a speaker

HEADER_HELP = (
    "A table needs a header that names the columns path, text and speaker. Name other headers with "
    '--column, as in --column text="Said". Audio without any text needs --untranscribed.'
)
TITLE_ROWS = 20  # The header is among a table's first rows.

_TIMES = ("start", "end", "duration")
_ROLES = {"audio": AUDIO, "text": TEXT, "speaker": SPEAKER, "channel": CHANNEL, "label": LABEL}
_ROLES |= {role: (role, *time_spellings(number)) for number, role in enumerate(_TIMES)} | ALWAYS_KEPT
_DISPLACED = "#"  # marks a column that would have had a role which the user gave to another


class Table(Protocol):
    @property
    def path(self) -> Path: ...
    @property
    def titles(self) -> list[str]:
        """The header as it was typed."""

    @property
    def names(self) -> list[str]: ...
    def rows(self, *columns: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...] | None]]:
        """(where it is, the cells of two or more `columns`) for each row that is not blank.

        An absent column reads as "". The cells are None where a row has too many to tell which is which.
        """


class Columns:
    """Gives a header its names, with the roles that --column assigns."""

    def __init__(self, roles: Mapping[str, str] | None = None) -> None:
        self.roles: dict[str, str] = {}
        for stated, title in (roles or {}).items():
            word = column_name(stated)
            if not (role := next((role for role in _ROLES if word in _ROLES[role]), None)):
                raise FedvoxError(
                    f"--column has no role {stated!r}.{suggestion(stated, _ROLES)} Choose from "
                    f"{', '.join(_ROLES)}. To copy any other column, give --keep."
                )
            if role in self.roles or _key(title) in map(_key, self.roles.values()):
                raise FedvoxError(f"--column names {role} or {title!r} twice. Give each role one column.")
            self.roles[role] = title
        self._unmatched = dict(self.roles)
        self._seen: dict[str, None] = {}

    def names(self, titles: Sequence[str]) -> list[str]:
        names = list(map(_key, titles))
        given = {_key(title): role for role, title in self.roles.items() if _key(title) in names}
        displaced = {name for role in given.values() for name in _ROLES[role]}
        return [
            self._name(given[name]) if name in given else name + _DISPLACED * (name in displaced)
            for name in names
        ]

    def header(self, titles: Sequence[str], *required: tuple[str, ...]) -> list[str] | None:
        """The `names` of a row that has all `required` columns."""
        names = self.names(titles)
        if not all(set(column) & set(names) for column in required):
            return None
        self._seen |= dict.fromkeys(filter(None, map(str.strip, titles)))
        keys = set(map(_key, titles))
        self._unmatched = {role: title for role, title in self._unmatched.items() if _key(title) not in keys}
        return names

    def to_keep(self, asked: Sequence[str]) -> Keep:
        """The columns that the user asks for, whatever their roles, and those that are always kept."""
        renamed = {_key(title): self._name(role) for role, title in self.roles.items()}
        keys = {title: _key(title) for title in asked}
        return {title: (key + _DISPLACED, renamed.get(key, key)) for title, key in keys.items()} | ALWAYS_KEPT

    def check_matched(self, source: Path) -> None:
        for role, title in self._unmatched.items():
            there = f" The columns are {', '.join(map(repr, self._seen))}." * bool(self._seen)
            raise FedvoxError(
                f"No table at {source} has a column {title!r}.{there} Check the name after --column {role}=."
                " A table that has no transcripts is read only if it is given as --speakers."
            )

    def _name(self, role: str) -> str:
        return _ROLES[role][0] + "ms" * (role in _TIMES and in_milliseconds(self.roles[role]))


def _key(title: str) -> str:
    """A title such as # has no letters to go by."""
    return column_name(title) or title.strip()


def position(table: Table, column: tuple[str, ...]) -> int:
    """Where the table has a column. That of an absent one lies past the last."""
    for name in column:
        if table.names.count(name) > 1:
            raise FedvoxError(f"{table.path} has two columns {name!r}. Rename one.")
        if name in table.names:
            return table.names.index(name)
    return len(table.names)


def kept_in(table: Table, keep: Keep) -> Keep:
    """Those of the columns to keep that the table has."""
    return {key: names for key, names in keep.items() if set(names) & set(table.names)}


def as_cell(value: object) -> str:
    """A workbook stores the id 36 as 36.0, and pandas writes a gap as NaN."""
    if isinstance(value, float):
        return "" if value != value else str(int(value)) if value.is_integer() else f"{value:.12g}"
    return "" if value is None else str(value).strip()
