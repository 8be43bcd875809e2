"""The one rule for what a command may replace.

1. An input is never replaced.
2. Another file is replaced only if fedvox wrote it for the same purpose and nobody has changed it since, or
   with --overwrite.
3. The new content is written beside the old and renamed, so a crash or a second writer leaves one of them.

A transcript has no room for a mark, so the digest of each output is noted in the cache folder. Without its
note, a file counts as a person's.
"""

import ctypes
import fcntl
import filecmp
import hashlib
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from glob import escape
from pathlib import Path

from fedvox.errors import FedvoxError
from fedvox.files import OWNER_ONLY, cache_folder, disk_full, is_disk_full, make_folder, sync


class OutputExistsError(FedvoxError):
    """--overwrite would cure it."""


@dataclass(frozen=True)
class Output:
    """A file or a folder that a command is going to write.

    Attributes:
        purpose: The command, and whatever else must be the same for an earlier output to be replaced.
        inputs: What the command reads. What lies in a folder among them is an input too.
        is_ours: Recognises an output by its content, if there is no note of it.
    """

    path: Path
    purpose: object
    inputs: Iterable[str | Path | None] = ()
    overwrite: bool = False
    is_ours: Callable[[Path], bool] = lambda path: False

    def check(self, folder: bool = False) -> "Output":
        """Refuse now what `file` or `folder` would refuse after the work."""
        path = self.path
        nearest = next(parent for parent in path.absolute().parents if parent.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise FedvoxError(f"Cannot write {path}: {nearest} is no writable folder. Choose another --out.")
        if path.exists() and not (path.is_dir() if folder else path.is_file()):
            raise FedvoxError(
                f"{path} exists, and is not a {'folder' if folder else 'file'}. Choose another --out."
            )
        if not path.exists() or (folder and not any(path.iterdir())):
            return self
        noted = self._noted()
        unchanged = _stamp(self.purpose, path) in noted if noted else self.is_ours(path)
        refuse_inputs(path, self.inputs, unchanged)
        if not (unchanged or self.overwrite):
            raise OutputExistsError(
                f"{path} exists, and would be lost: it was written for another purpose, or a person may have "
                "written or changed it. Choose another --out, or add --overwrite."
            )
        return self

    @contextmanager
    def file(self, private: bool = False) -> Iterator[Path]:
        """Yield a scratch file, which then becomes the output. Only its owner can read a `private` one."""
        with self._scratch(self.path.absolute()) as holder:
            # It lies beside the output, because a manifest's paths are relative to its folder.
            scratch = holder.with_name(f"{holder.name}-file{self.path.suffix}")
            scratch.touch(OWNER_ONLY if private else 0o666)
            yield scratch
            if private:
                scratch.chmod(OWNER_ONLY)
            sync(scratch)
            with _locked(holder.parent):
                if not (self.path.is_file() and filecmp.cmp(scratch, self.path, shallow=False)):
                    self.check()
                self._note(scratch)
                scratch.replace(self.path)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Yield a scratch folder to fill, which then takes the output's place in one step."""
        with self._scratch(self.path.resolve()) as holder:
            (scratch := holder / "output").mkdir()
            yield scratch
            for path in (*scratch.rglob("*"), scratch):
                sync(path)
            with _locked(holder.parent):
                self.check(folder=True)
                self._note(scratch)
                (_exchange if self.path.exists() else os.rename)(scratch, self.path.resolve())

    def write_text(self, text: str, private: bool = False) -> None:
        with self.file(private) as scratch:
            scratch.write_text(text, encoding="utf-8", errors="replace")

    def remove(self) -> None:
        """Delete the file that an earlier call wrote, if it may be replaced."""
        with suppress(FedvoxError):
            self.check().path.unlink(missing_ok=True)

    @contextmanager
    def _scratch(self, target: Path) -> Iterator[Path]:
        """A hidden folder beside `target` that no other writer uses."""
        prefix = f".{target.name[:100]}."
        holder = target.with_name(f"{prefix}{secrets.token_hex(4)}.partial")
        try:
            make_folder(target.parent)
            with ExitStack() as stack:
                with _locked(target.parent):
                    _remove_abandoned(target.parent.glob(f"{escape(prefix)}????????.partial"))
                    holder.mkdir(0o700)
                    stack.enter_context(_locked(holder))
                stack.callback(_remove, holder)
                yield holder
                sync(target.parent)
        except Exception as error:
            if is_disk_full(error):
                raise disk_full(self.path) from None
            if isinstance(error, OSError) and str(error.filename).startswith(str(target.parent)):
                raise FedvoxError(f"Cannot write {self.path}: {error.strerror}.") from None
            raise

    @property
    def _note_path(self) -> Path:
        return (
            cache_folder()
            / "outputs"
            / hashlib.sha256(bytes(self.path.parent.resolve() / self.path.name)).hexdigest()
        )

    def _noted(self) -> list[str]:
        return self._note_path.read_text().split() if self._note_path.is_file() else []

    def _note(self, scratch: Path) -> None:
        """The previous stamp stays, because the rename that follows may never happen."""
        stamps = [*self._noted()[-1:], _stamp(self.purpose, scratch)]
        with suppress(OSError):  # Without a note, the next call only asks for --overwrite.
            self._note_path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._note_path.write_text(" ".join(stamps))


def refuse_inputs(path: Path, inputs: Iterable[str | Path | None], is_own_output: bool = False) -> None:
    """Refuse to replace an input, a folder that holds one, or another file in a folder that is one."""
    target = path.resolve()
    for name in filter(None, inputs):
        if not (source := Path(name).expanduser()).exists():  # such as a model on the hub
            continue
        inside = target.is_relative_to(source.resolve()) and not is_own_output
        if inside or source.samefile(path) or source.resolve().is_relative_to(target):
            raise FedvoxError(
                f"Writing {path} would replace an input of this command, {name}. Choose another --out."
            )


def _stamp(purpose: object, path: Path) -> str:
    digest = hashlib.sha256(repr(purpose).encode())
    for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
        with file.open("rb") as content:
            digest.update(bytes(file.relative_to(path)) + hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


@contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """The lock is on the folder itself, so it leaves no file, and it ends with its process."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def _remove_abandoned(holders: Iterable[Path]) -> None:
    """What killed writers have left. A live writer holds the lock of its own."""
    for holder in holders:
        with suppress(OSError), _locked(holder, wait=False):
            _remove(holder)


def _remove(holder: Path) -> None:
    for file in holder.parent.glob(f"*{escape(holder.name)}-file*"):
        file.unlink()
    shutil.rmtree(holder, ignore_errors=True)


def _exchange(one: Path, other: Path) -> None:
    """Swap two folders. Python has no call for the atomic swap, and network file systems lack it."""
    libc, names, working_folder, swap = ctypes.CDLL(None), (bytes(one), bytes(other)), -100, 2
    if sys.platform == "darwin":
        failed = libc.renamex_np(*names, swap)
    else:
        failed = libc.renameat2(working_folder, names[0], working_folder, names[1], swap)
    if failed:  # After a crash between these steps, the old folder is still there under a visible name.
        old = other.rename(other.with_name(f"{other.name}.replaced-{secrets.token_hex(4)}"))
        one.rename(other)
        old.rename(one)
