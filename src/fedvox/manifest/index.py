"""Manifests: JSON Lines files, one utterance a line, that NeMo can read too."""

import hashlib
import os
import weakref
import zlib
from array import array
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from fedvox.audio.reading import read_audio
from fedvox.errors import FedvoxError, log
from fedvox.manifest.fingerprint import audio_digest
from fedvox.manifest.paths import absolute_from
from fedvox.manifest.rows import (
    MAX_ROW_BYTES,
    Marks,
    Row,
    bad_row,
    channel_number,
    common_marks,
    kept_columns,
    parse_row,
    parse_row_to_label,
    speaker_id,
)
from fedvox.text import normalise, without_tags, written_form
from fedvox.text.language import language_code
from fedvox.text.lines import line_too_long
from fedvox.text.numbers import NUMERAL
from fedvox.text.repairs import repaired

_BATCH = 512  # rows. The digests depend on it.
_TOO_LONG_FOR_NO_ACCENT = 1000  # characters of French or German. A shorter text may have none by chance.


@dataclass(slots=True, unsafe_hash=True)
class Utterance:
    """Change one only with `dataclasses.replace`. Freezing it would slow a million rows by seconds."""

    audio: str  # An absolute path.
    text: str
    duration: float  # Seconds.
    speaker: str | None = None
    offset: float | None = None  # Seconds into `audio`; None is the whole file.
    true_speaker: str | None = None  # Who spoke, where an IID reshuffle has replaced `speaker`.
    written: str | None = None  # The transcript as the corpus wrote it, if that is not `text`.
    channel: int | None = None  # Counted from 0; None is the mean of all.
    # Columns such as age or site, by their keys in the row. They describe people, so they are private.
    kept: Mapping[str, Any] = field(default_factory=dict, hash=False)
    language: str | None = field(default=None, compare=False)  # The row's, when it was read from a manifest.
    label_by: Any = field(default=None, hash=False)  # What wrote `text`, if no person did.
    untranscribed: bool = False  # Whether `text` is blank because nobody has written it yet.
    aligned_by: Any = field(default=None, hash=False)  # The model that chose its times and its words, if any.

    def samples(self) -> np.ndarray:
        return read_audio(self.audio, self.offset, self.duration, self.channel)


class Source(NamedTuple):
    """Whose speech a row holds, and where it lies."""

    speaker: str | None  # Who spoke, also after an IID reshuffle.
    corpus: str | None
    audio: str  # An absolute path.
    offset: float
    channel: int | None


class Manifest(Sequence[Utterance]):
    """A manifest that is checked once, and then read from disk a row at a time.

    It keeps the file open, so writing a new manifest to the same path leaves this one as it was.

    Attributes:
        durations: Seconds, by row.
        text_bytes: The length of each row's `text` or `written`, whichever is longer, in UTF-8.
        text_lengths: The length of each row's normalised text, in characters.
        has_numerals: Whether each row's normalised text holds a digit.
        blank: Whether each row has no text.
        untranscribed: Whether each row has no text because nobody has written it yet.
        teachers: How many rows each model has written or aligned, by their `label_by` and `aligned_by`.
        lacks_accents: Whether it is French or German that has been transliterated to a-z. Transcripts are
            then scored against it without their accents.
        speakers: The distinct speaker ids, in order of appearance.
        true_speakers: Those who spoke. They differ from `speakers` only after an IID reshuffle.
        unattributed: The number of rows with no speaker.
        iid: Whether any row comes from an IID reshuffle.
        corpus: The namespace of the speaker ids, or None unless all rows name the same one.
        language: The language, or None unless all rows name the same one.
        languages: Every language that a row names.
        written_digest: Of the transcripts as written, which `fingerprint` leaves out.
        speaker_numbers: Each row's speaker, counted from 1. 0 is none.
        row_checksums: The CRC-32 of each row as it is stored.
        audio_checksums: The CRC-32 of each row's audio path as it is stored.
        is_prepared: Whether fedvox wrote every row, so that none has to be normalised.
        characters: How often each character occurs in the normalised texts.
    """

    def __init__(
        self,
        path: str | Path,
        skip_bad_rows: bool = False,
        to_label: bool = False,
        left_out: Collection[str] = (),
    ) -> None:
        """In a manifest that is opened `to_label`, a row needs no `text`. Those `left_out` have no rows."""
        self._left_out = frozenset(left_out)
        self._parse = parse_row_to_label if to_label else parse_row
        self.path, self._skips_bad_rows = Path(path).expanduser(), skip_bad_rows
        if not self.path.is_file():
            raise FedvoxError(
                f"There is no manifest file {self.path}. Name a .jsonl file that `fedvox prepare` wrote."
            )
        self._file = self.path.open("rb")
        weakref.finalize(self, self._file.close)
        self._absolute = absolute_from(self.path.parent)
        self._starts = array("q")  # Byte offsets: each row's start, and then the end of the file.
        self._numbers: dict[str | None, int] = {None: 0}
        self._digests = {name: hashlib.sha256() for name in ("transcripts", "speakers", "durations")}
        self._channels = array("i")  # Row, channel, row, channel and so on, for the rows that name one.
        self._checksums = array("q")  # Of a row, of its audio path, of the next row and so on.
        self.characters: Counter[str] = Counter()
        self.teachers: Counter[str] = Counter()
        self._labellers: Counter[str] = Counter()
        self.is_prepared = True
        self._stamp = self._file_stamp()
        self._index()

    def __len__(self) -> int:
        return len(self._starts) - 1

    @overload
    def __getitem__(self, index: int) -> Utterance: ...
    @overload
    def __getitem__(self, index: slice) -> list[Utterance]: ...
    def __getitem__(self, index: int | slice) -> Utterance | list[Utterance]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        row = self._row(range(len(self))[index])
        language = row.get("lang")
        written = without_tags(row.get("written") or row["text"])
        # In a row as `prepare` wrote it, one normalising shows that `written` and `text` agree.
        if "fedvox" not in row or (text := normalise(written, language)) != row["text"]:
            written = without_tags(_transcript(row))
            text = normalise(written, language)
        return Utterance(
            self._absolute(row["audio_filepath"]),
            text,
            row["duration"],
            speaker_id(row.get("speaker")),
            row.get("offset"),
            row.get("true_speaker"),
            None if written == text else written,
            channel_number(row["channel"]) if "channel" in row else None,
            kept_columns(row),
            language,
            row.get("label_by"),
            bool(self.untranscribed[index]),
            row.get("aligned_by"),
        )

    def audio_path(self, number: int) -> str:
        return self._absolute(self._row(number)["audio_filepath"])

    def source(self, number: int) -> Source:
        """Much quicker than the row's `Utterance`."""
        row = self._row(number)
        channel = channel_number(row["channel"]) if "channel" in row else None
        audio = self._absolute(row["audio_filepath"])
        return Source(_true_speaker(row), row.get("corpus"), audio, row.get("offset") or 0.0, channel)

    def without(self, speakers: Collection[str]) -> "Manifest":
        """The manifest of the other `true_speakers`."""
        if not speakers:
            return self
        to_label = self._parse is parse_row_to_label
        others = Manifest(self.path, self._skips_bad_rows, to_label, self._left_out.union(speakers))
        if others._stamp != self._stamp:
            raise FedvoxError(f"{self.path} was edited while in use. Run the command again.")
        return others

    def sums_by_speaker(self, values: np.ndarray) -> np.ndarray:
        """For each of `speakers`, the sum of their rows' values."""
        return np.diff(np.concatenate([[0], values[self._by_speaker].cumsum()])[self._ends])

    def as_stored(self, number: int) -> dict[str, Any]:
        """A row's own keys and values, none of them normalised."""
        return from_json(self.line(number))

    def rows(self, speaker: str) -> np.ndarray:
        """The speaker's row numbers, ascending."""
        number = self._numbers[speaker]
        return self._by_speaker[self._ends[number - 1] : self._ends[number]].copy()

    def rows_of_evenly_spaced_speakers(self, count: int) -> list[np.ndarray]:
        """The rows of up to `count` speakers, evenly spaced. Where there are no speakers, single rows."""
        total = len(self.speakers) or len(self)
        numbers = [number * total // min(count, total) for number in range(min(count, total))]
        return [self.rows(self.speakers[each]) if self.speakers else np.array([each]) for each in numbers]

    def fingerprint(self, missing_ok: bool = False) -> dict[str, str]:
        """Digests of transcripts, speakers, durations and audio. None depends on where the files lie.

        The audio's covers the channels that rows name. Kept columns are in none. With `missing_ok`, a missing
        file is a part of the digest, unless all are missing.
        """
        digests = {name: digest.hexdigest() for name, digest in self._digests.items()}
        audio = audio_digest(len(self), self.audio_path, missing_ok)
        if self._channels:
            audio = hashlib.sha256(audio.encode() + np.array(self._channels, "<i4").tobytes()).hexdigest()
        return digests | {"audio": audio}

    def check_references(self) -> None:
        """Refuse to be scored against, unless a person has transcribed every row."""
        if labellers := self._labellers:
            raise FedvoxError(
                f"{labellers.total():,} rows of {self.path} were labelled by {min(labellers)}. "
                "Agreement with a model's labels is no WER: repeating its mistakes would score well. Score "
                "on rows that a person has transcribed, and take `label_by` off those that one has corrected."
            )
        if count := int(self.untranscribed.sum()):
            example = self.audio_path(int(self.untranscribed.argmax()))
            raise FedvoxError(
                f"{count:,} rows of {self.path}, such as that of {example}, have no `text` to score against. "
                "Transcribe or remove them."
            )

    def check_unedited(self) -> None:
        """Rows are found by byte offset, so after an edit in place one speaker's could pass for another's."""
        if self._file_stamp() != self._stamp:
            raise FedvoxError(f"{self.path} was edited while in use. Run the command again.")

    def _file_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def _index(self) -> None:
        durations, numbers, text_bytes = array("d"), array("i"), array("i")
        text_lengths, has_numerals = array("i"), array("b")
        blank, untranscribed = array("i"), array("i")  # row numbers
        true_speakers: set[str | None] = set()
        marks: set[Marks] = set()
        scan, as_written = self._scan(), hashlib.sha256()
        # In batches, so that counting and hashing run in C while memory stays small.
        while batch := list(islice(scan, _BATCH)):
            speakers = [speaker_id(row.get("speaker")) for row in batch]
            numbers.extend([self._numbers.setdefault(speaker, len(self._numbers)) for speaker in speakers])
            for number, row in enumerate(batch, len(durations)):
                if not row["text"].strip():
                    blank.append(number)
                    untranscribed.extend([number] * bool(row.get("untranscribed")))
                elif row.get("label_by"):
                    self._labellers[str(row["label_by"])] += 1
                if row.get("aligned_by"):
                    self.teachers[str(row["aligned_by"])] += 1
            durations.extend([row["duration"] for row in batch])
            marks.update([(row.get("corpus"), row.get("lang"), row.get("iid", False)) for row in batch])
            true_speakers.update(
                row.get("true_speaker") if row.get("iid") else speaker
                for row, speaker in zip(batch, speakers, strict=True)
            )
            texts = [normalise(row["text"], row.get("lang")) for row in batch]
            self._digests["transcripts"].update(to_json(texts))  # Before repairs, which a release may add to.
            for place, row in enumerate(batch):
                if "fedvox" not in row:
                    self.is_prepared, texts[place] = False, normalise(_transcript(row), row.get("lang"))
            self.characters.update(characters := _count_characters("".join(texts)))
            text_lengths.extend(map(len, texts))
            any_numeral = NUMERAL.search("".join(characters))
            has_numerals.extend(map(bool, map(NUMERAL.search, texts)) if any_numeral else bytes(len(texts)))
            written = [(row.get("written") or row["text"]).encode() for row in batch]
            text_bytes.extend(map(max, map(len, written), (len(row["text"].encode()) for row in batch)))
            as_written.update(b"\0".join([*written, b""]))
            self._digests["speakers"].update(to_json(speakers))
            spans = [(row["duration"], row.get("offset")) for row in batch]
            self._digests["durations"].update(np.array(spans, dtype="<f8").tobytes())
        if not durations:
            raise FedvoxError(f"{self.path} holds no utterances. Make it again with `fedvox prepare`.")

        self.durations, self.text_bytes = np.asarray(durations), np.asarray(text_bytes)
        self.text_lengths, self.has_numerals = np.asarray(text_lengths), np.asarray(has_numerals, bool)
        self.blank, self.untranscribed = np.zeros((2, len(durations)), bool)
        self.blank[blank], self.untranscribed[untranscribed] = True, True
        self.speakers = [speaker for speaker in self._numbers if speaker is not None]
        self.corpus, self.language, self.iid = common_marks(marks)
        self.languages = {language for _, language, _ in marks if language}
        self.lacks_accents = (
            language_code(self.language) in ("fr", "de")
            and self.characters.total() >= _TOO_LONG_FOR_NO_ACCENT
            and "".join(self.characters).isascii()
        )
        if self.lacks_accents:
            log.warning(
                f"{self.path} has no accented letters, so scores on it ignore accents and a model cannot "
                "learn them. If the corpus has them, run `fedvox prepare` on it again."
            )
        self.row_checksums, self.audio_checksums = np.asarray(self._checksums).reshape(-1, 2).T
        self.teachers += self._labellers
        self.written_digest = as_written.hexdigest()
        self.true_speakers = sorted(filter(None, true_speakers)) if self.iid else self.speakers
        self.speaker_numbers = np.asarray(numbers)
        self._by_speaker = np.argsort(numbers, kind="stable")
        self._ends = np.bincount(numbers).cumsum()
        self.unattributed = int(self._ends[0])

    def _scan(self) -> Iterator[Row]:
        """Check and yield every row, noting where it starts."""
        position = self._file.seek(len(BOM_UTF8) if self._file.read(len(BOM_UTF8)) == BOM_UTF8 else 0)
        unclear = 0  # The first line whose `channel` names none.
        skipped = False
        for number, line in enumerate(iter(partial(self._file.readline, MAX_ROW_BYTES + 1), b""), 1):
            if len(line) > MAX_ROW_BYTES:
                raise line_too_long(self.path, number, f"{MAX_ROW_BYTES:,} bytes")
            if line.strip(b" \t\r\n"):
                try:
                    row = self._parse(line)
                except ValidationError as error:
                    if not self._skips_bad_rows:
                        raise bad_row(self.path, number, error) from None
                    if not skipped:
                        log.warning(f"Bad rows are left out. The first: {bad_row(self.path, number, error)}")
                    skipped, position = True, position + len(line)
                    continue
                if self._left_out and _true_speaker(row) in self._left_out:
                    position += len(line)
                    continue
                self._checksums.extend((zlib.crc32(line), zlib.crc32(row["audio_filepath"].encode())))
                if row.get("channel") is not None:
                    if (channel := channel_number(row["channel"])) is None:
                        unclear = unclear or number
                    else:
                        self._channels.extend((len(self._starts), channel))
                self._starts.append(position)
                yield row
            position += len(line)
        self._starts.append(position)
        if unclear:
            log.warning(
                f"{self.path}, line {unclear}: `channel` names no single channel, so all are averaged. "
                "To read one, give its number, counted from 0."
            )

    def line(self, number: int) -> bytes:
        start, end = self._starts[number], self._starts[number + 1]
        return os.pread(self._file.fileno(), end - start, start).partition(b"\n")[0]

    def _row(self, number: int) -> Row:
        try:
            return self._parse(self.line(number))
        except ValidationError:
            raise FedvoxError(f"{self.path} was edited while in use. Run the command again.") from None


def _transcript(row: Row) -> str:
    """With capitals and punctuation. Rows that fedvox wrote were repaired then, or are in use as they are."""
    written = written_form(row["text"], row.get("written"), row.get("lang"))
    return written if "fedvox" in row else repaired(written, row.get("lang"))


def _true_speaker(row: Row) -> str | None:
    return row.get("true_speaker") if row.get("iid") else speaker_id(row.get("speaker"))


def _count_characters(text: str) -> dict[str, int]:
    counts = np.bincount(np.frombuffer(text.encode("utf-32-le"), dtype="<u4"))
    return {chr(code): int(counts[code]) for code in np.flatnonzero(counts)}
