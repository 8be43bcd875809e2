"""The columns of a table that give a segment's times, in seconds, milliseconds or as on a clock."""

import re
from contextlib import suppress

from fedvox.errors import FedvoxError

_ROLES = (
    ("offset", "start", "starttime", "begin", "begintime", "onset", "segmentstart", "segstart", "timestart"),
    ("end", "stop", "endtime", "stoptime", "segmentend", "segend", "timeend"),
    ("duration", "dur"),
)
# The last three are how ELAN heads its columns.
_SECONDS = ("", "s", "sec", "secs", "second", "seconds", "inseconds", "hhmmss", "hhmmssms", "ssmsec")
_MILLISECONDS = ("ms", "msec", "msecs", "millis", "millisecond", "milliseconds", "inms", "inmilliseconds")
_OTHER_UNITS = re.compile(r"(?:offset|start|begin)(?:time)?(?:samples?|frames?|us|ns|min|minutes)")
_GROUPING = re.compile(r"(?<=\d)\s(?=\d{3}\b)")  # As in 1 800.
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")


class Times:
    """Reads the segments of a table whose columns have the given names."""

    def __init__(self, names: list[str], origin: str) -> None:
        found = [_find(role, names) for role in _ROLES]
        if "onset" in names and "offset" in names:  # In phonetics, the offset is the end.
            found[:2] = [("onset", False), ("offset", False)]
        self.columns = [(name,) if name else () for name, _ in found]  # Start, end and duration.
        self._milliseconds = [milliseconds for _, milliseconds in found]
        if not self.columns[0] and (other := next(filter(_OTHER_UNITS.fullmatch, names), None)):
            raise FedvoxError(
                f"{origin}: fedvox cannot use the unit of the column {other!r}. Give start and end in "
                "seconds, or start_ms and end_ms."
            )

    def span(self, origin: str, start: str, end: str, length: str) -> tuple[float | None, float | None]:
        """(offset, duration) in seconds."""
        if not start:
            if end:
                raise FedvoxError(
                    f"{origin} has an end but no start. Give both, or neither for the whole file."
                )
            return None, None
        offset = _seconds(start, self._milliseconds[0], origin)
        if end:
            return offset, _seconds(end, self._milliseconds[1], origin) - offset
        return offset, _seconds(length, self._milliseconds[2], origin) if length else None


def time_spellings(role: int) -> list[str]:
    """The names of the start (0), the end (1) or the duration (2), in any unit."""
    return [word + unit for word in _ROLES[role] for unit in _SECONDS + _MILLISECONDS]


def in_milliseconds(title: str) -> bool:
    """As for "From (ms)", but not for ELAN's "Begin Time - ss.msec"."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", title).lower())
    return bool(words) and words[-1] in _MILLISECONDS and "ss" not in words


def _find(role: tuple[str, ...], names: list[str]) -> tuple[str, bool]:
    """The column's name, or "", and whether it is in milliseconds."""
    spellings = ((word + unit, unit in _MILLISECONDS) for unit in _SECONDS + _MILLISECONDS for word in role)
    return next((spelling for spelling in spellings if spelling[0] in names), ("", False))


def _seconds(cell: str, milliseconds: bool, origin: str) -> float:
    if clock := _CLOCK.fullmatch(cell):
        return round(int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", ".")), 6)
    number = cell.rstrip("cems ")
    if unit := cell[len(number) :].strip():
        milliseconds = unit.startswith("ms")
    # A decimal comma, unless it may separate thousands. In milliseconds a point may do that too.
    if not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}" if milliseconds else r"[1-9]\d{0,2},\d{3}", number):
        with suppress(ValueError):
            if unit in ("", "s", "sec", "ms", "msec"):
                return float(_GROUPING.sub("", number).replace(",", ".")) / (1000 if milliseconds else 1)
    cure = "milliseconds, such as 1500" if milliseconds else "seconds, such as 1.5"
    raise FedvoxError(f"{origin}: cannot read {cell!r} as a time. Give {cure}, or a time like 0:00:01.5.")
