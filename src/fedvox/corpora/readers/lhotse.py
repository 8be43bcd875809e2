"""Lhotse's JSON Lines: a file of cuts, or a file of supervisions with its file of recordings."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from fedvox.corpora.readers.listing import Entry, Keep, Listing, pick_kept, split_name
from fedvox.corpora.readers.pipes import MIXED, Conversion, parse_pipe
from fedvox.corpora.readers.records import OpenRecord, Record, read_records, starts_with_key
from fedvox.corpora.readers.request import Request
from fedvox.errors import FedvoxError
from fedvox.manifest.paths import search_in

# Transforms after which a time still means the same place in the file. The file's own sound is read.
_SAME_TIMES = {
    "Resample",
    "Volume",
    "LoudnessNormalization",
    "ReverbWithImpulseResponse",
    "DereverbWPE",
    "Narrowband",
    "Lowpass",
    "Compress",
    "Clipping",
}
_TRANSFORMED = "transformed recording"

_Timed = tuple[Entry, float]  # An entry, and the factor by which its recording was sped up.


class _Source(Record):
    type: str
    channels: list[int]
    source: str


class _Transform(Record):
    name: str = ""
    kwargs: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies defaults.


class _Recording(Record):
    id: str
    sources: list[_Source]
    transforms: list[_Transform] | None = None


class _Supervision(OpenRecord):
    recording_id: str
    start: float  # In a cut, from the start of the cut.
    duration: float
    channel: int | list[int] | None = None
    text: str | None = None
    speaker: str | None = None
    custom: dict[str, Any] | None = None


class _Cut(Record):
    """Mixed and padding cuts have none of these keys."""

    start: float = 0
    channel: int | list[int] | None = None
    custom: dict[str, Any] | None = None
    recording: _Recording | None = None
    supervisions: list[_Supervision] = []  # noqa: RUF012 - pydantic copies defaults.


def read(path: Path, request: Request) -> list[Listing]:
    if starts_with_key(path, "audio_filepath"):  # NeMo manifests may carry a recording_id as well.
        return []
    if starts_with_key(path, "supervisions"):
        return [Listing(split_name(path), path, _one_speed(_cuts(path, request.keep)))]
    if starts_with_key(path, "recording_id"):
        return [Listing(split_name(path), path, _one_speed(_supervisions(path, request.keep)))]
    if "recordings" in path.name and starts_with_key(path, "sources"):
        return read(path.with_name(path.name.replace("recordings", "supervisions")), request)
    return []


def _search(path: Path) -> Callable[[str], str]:
    # Lhotse's paths start where its recipe ran, which is usually above the manifests.
    return search_in(*list(path.parents)[:3], Path.cwd())


def _cuts(path: Path, keep: Keep) -> Iterator[_Timed]:
    search = _search(path)
    for origin, cut in read_records(path, _Cut):
        if cut.recording is None:
            yield Entry(origin, problem="not a cut of one recording"), 1
        elif not cut.supervisions:
            yield Entry(origin), 1
        else:
            yield from (_entry(origin, one, cut.recording, cut, search, keep) for one in cut.supervisions)


def _supervisions(path: Path, keep: Keep) -> Iterator[_Timed]:
    partner = path.with_name(path.name.replace("supervisions", "recordings"))
    if partner == path or not partner.is_file():
        raise FedvoxError(
            f"{path} holds Lhotse supervisions. Put their recordings beside it, "
            "under the same name with 'recordings' in place of 'supervisions'."
        )
    recordings = {recording.id: recording for _, recording in read_records(partner, _Recording)}
    search, whole = _search(path), _Cut()
    for origin, supervision in read_records(path, _Supervision):
        if recording := recordings.get(supervision.recording_id):
            yield _entry(origin, supervision, recording, whole, search, keep)
        else:
            yield Entry(origin, problem="missing audio"), 1


def _one_speed(timed: Iterable[_Timed]) -> Iterator[Entry]:
    """Speed perturbation lists a file several times. The copy at its own speed, or else the first, stays."""
    speeds: dict[str, float] = {}
    perturbed = []
    for entry, speed in timed:
        if speed == 1:
            speeds[entry.audio] = 1
            yield entry
        else:
            perturbed.append((entry, speed))
    for entry, speed in perturbed:
        yield (
            entry if speeds.setdefault(entry.audio, speed) == speed else entry._replace(problem=_TRANSFORMED)
        )


def _entry(
    origin: str,
    supervision: _Supervision,
    recording: _Recording,
    cut: _Cut,
    search: Callable[[str], str],
    keep: Keep,
) -> _Timed:
    heard = _listed(cut.channel)
    spoken = _listed(supervision.channel) or heard or [0]
    spoken = [channel for channel in spoken if channel in heard] or spoken
    source = next((one for one in recording.sources if set(one.channels) & set(spoken)), None)
    if source is None:
        return Entry(origin, problem="no such channel"), 1
    path, piped = _file(origin, recording, source)
    own = [number for number, channel in enumerate(source.channels) if channel in spoken]
    channel = piped if piped is not None else own[0] if len(own) < len(source.channels) else None
    if (speed := _speed(recording)) is None:
        return Entry(origin, search(path), problem=_TRANSFORMED), 1
    offset, duration = round((cut.start + supervision.start) * speed, 6), supervision.duration * speed
    kept = pick_kept(
        {**(cut.custom or {}), **(supervision.custom or {}), **(supervision.model_extra or {})}, keep
    )
    text, speaker = supervision.text or "", supervision.speaker or None
    channel = None if channel == MIXED else channel
    return Entry(origin, search(path), text, speaker, offset, duration, channel, kept), speed


def _listed(channels: int | list[int] | None) -> list[int]:
    return [channels] if isinstance(channels, int) else channels or []


def _file(origin: str, recording: _Recording, source: _Source) -> Conversion:
    subject = f"{origin}: the recording {recording.id} comes from a {source.type}"
    if source.type == "command":
        return parse_pipe(source.source, subject)
    if source.type != "file":
        raise FedvoxError(
            f"{subject}, and fedvox reads only files. Convert it to WAV or FLAC and list that file."
        )
    return Conversion(source.source)


def _speed(recording: _Recording) -> float | None:
    """The factor that turns Lhotse's times into the file's, or None after a transform that is not known."""
    speed = 1.0
    for transform in recording.transforms or ():
        factor = transform.kwargs.get("factor")
        if transform.name in ("Speed", "Tempo") and isinstance(factor, int | float):
            speed *= factor
        elif transform.name not in _SAME_TIMES:
            return None
    return speed
