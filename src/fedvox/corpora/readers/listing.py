"""What every reader returns."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

# For finding recordings in a folder. What a file holds is told from its content.
AUDIO_SUFFIXES = (
    *(".flac", ".opus", ".wav", ".mp3", ".ogg", ".oga", ".m4a", ".m4b", ".aac", ".webm", ".weba", ".g722"),
    *(".aif", ".aiff", ".amr", ".caf", ".mka", ".sph", ".wma", ".3gp", ".avi", ".mkv", ".mov", ".mp4"),
)
# The words by which Hugging Face datasets knows a split's folder, as in train, test_clean or my-dev.
SPLIT_FOLDER = re.compile(
    r"(?:.*[-._ 0-9])?(?:train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?|eval(?:uation)?)(?:[-._ 0-9].*)?"
)


class Entry(NamedTuple):
    """An utterance as its corpus lists it, not yet checked or normalised."""

    origin: str  # The file and line that list it.
    audio: str = ""  # An absolute path.
    text: str = ""
    speaker: str | None = None
    offset: float | None = None
    # With an offset, the segment's length. Without, a length that is trusted so that the file stays closed.
    duration: float | None = None
    channel: object = None  # As the corpus states it: a number from 0, or a name such as "B".
    kept: Mapping[str, Any] = MappingProxyType({})
    true_speaker: str | None = None
    problem: str | None = None  # A reason to skip it that the reader already knows.
    label_by: Any = None
    aligned_by: Any = None
    label: str | None = None  # What its transcript calls the speaker, which may be a name or only a role.
    from_transcript: bool = False  # Whether `text` is a transcript file's, which may hold several turns.


@dataclass(frozen=True)
class Listing:
    """One split of a corpus."""

    name: str
    source: Path
    entries: Iterable[Entry]  # Lazy where the split may be large.
    corpus: str | None = None
    language: str | None = None
    iid: bool = False
    columns: Collection[str] = ()  # The kept columns that its header has, even if they are blank.
    speaker_help: str = "Give each row a `speaker`."  # How to state speakers in this kind of corpus.


def split_name(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def visible(path: Path) -> bool:
    """False for hidden files, and for what macOS and Excel leave beside the real ones."""
    return not path.name.startswith((".", "__MACOSX", "~$"))


# Kept wherever a corpus has them: the manifest's key, and the names that the column goes by.
ALWAYS_KEPT: dict[str, tuple[str, ...]] = {
    "age": ("age",),
    "gender": ("gender", "sex"),
    "accent": ("accent", "accents"),
    "site": ("site",),
}

Keep = Mapping[str, tuple[str, ...]]


@lru_cache(maxsize=1024)
def column_name(name: str) -> str:
    """The form in which names are compared: lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def pick_kept(record: Mapping[str, Any], keep: Keep) -> dict[str, Any]:
    """The values of a JSON object that are kept, by their keys in the manifest."""
    values = {column_name(key): value for key, value in record.items() if value not in (None, "")}
    return {key: values[name] for key, names in keep.items() for name in names[::-1] if name in values}
