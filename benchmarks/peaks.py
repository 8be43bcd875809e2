"""Peak resident memory, as Linux reports it.

`getrusage` will not do: a process inherits the peak of the one that started it.
"""

from contextlib import suppress
from pathlib import Path


def peak_mib(pid: int) -> float:
    """Pages that processes share, such as PyTorch's code, count in each of them."""
    return _status(Path(f"/proc/{pid}/status"), "VmHWM") / 1024


def family_peaks_mib(pid: int) -> dict[int, float]:
    """The peak of a process, and then of each of its living children, by process id."""
    peaks = {pid: peak_mib(pid)}
    for path in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):  # Any process may end while the list is read.
            if _status(path, "PPid") == pid:
                peaks[int(path.parent.name)] = peak_mib(int(path.parent.name))
    return peaks


def _status(path: Path, field: str) -> int:
    """0 for the memory of a process that has just ended."""
    return int((path.read_text().partition(f"\n{field}:")[2] or "0").split()[0])
