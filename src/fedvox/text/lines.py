"""Reading listings line by line, within a limit on the length of a line."""

import gzip
import re
import zlib
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path

from fedvox.errors import FedvoxError

MAX_LINE = 1_000_000

# UTF-16 without a byte-order mark is often valid UTF-8, in which every other byte is a control character.
_WIDE = re.compile(r"^\0|(?:[\0-\x08\x0e\x10].){2}|^.\0")


def read_lines(path: Path) -> Generator[str, None, None]:
    """The lines of a UTF-8 file or of its .gz, each with its line break."""
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise line_too_long(path, number, f"{MAX_LINE:,} characters")
                if number <= 2 and _WIDE.search(line):
                    raise _not_utf8(path)
                yield line
    except UnicodeDecodeError:
        raise _not_utf8(path) from None
    except (OSError, EOFError, zlib.error) as error:
        raise FedvoxError(f"Cannot read {path} ({error}). Check the path, or restore the file.") from None


def keyed_lines(path: Path) -> Iterator[tuple[str, str, str]]:
    """(file and line, first word, the rest) for each line that is not blank."""
    for number, line in enumerate(read_lines(path), 1):
        if words := line.strip().split(maxsplit=1):
            yield f"{path}, line {number}", words[0], "".join(words[1:])


def _not_utf8(path: Path) -> FedvoxError:
    return FedvoxError(
        f"{path} is not UTF-8 text. It may be UTF-16, which Windows calls Unicode, or in a code page. "
        "Save it as UTF-8 ('CSV UTF-8' in Excel)."
    )


def line_too_long(path: Path, number: int, limit: str) -> FedvoxError:
    return FedvoxError(
        f"{path}, line {number} is longer than the limit of {limit}. Put each utterance on a line of its own."
    )
