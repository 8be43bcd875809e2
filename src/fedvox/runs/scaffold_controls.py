"""SCAFFOLD's per-user vectors on disk."""

import hashlib
from pathlib import Path

from torch import Tensor

from fedvox.files import make_folder
from fedvox.tensor_files import read_tensors, write_tensors


class ControlFiles:
    """A file for each user and round. The checkpoint holds `rounds`, which says which files count.

    A file is never changed once a checkpoint names it, so a crash leaves that checkpoint's state whole.
    """

    def __init__(self, folder: Path, rounds: dict[str, int]) -> None:
        self.rounds = rounds
        self._folder = folder
        make_folder(folder, 0o700)

    def read(self, user: str) -> Tensor | None:
        if user not in self.rounds:
            return None
        tensors = read_tensors(self._path(user, self.rounds[user]))
        return tensors["control"]

    def write(self, user: str, round_number: int, control: Tensor) -> None:
        write_tensors(self._path(user, round_number), {"control": control})

    def commit(self, cohort: list[str], round_number: int) -> None:
        self.rounds.update(dict.fromkeys(cohort, round_number))

    def prune(self, finished_rounds: int) -> None:
        """After a checkpoint, delete the files that it has outdated. Other workers may be a round ahead."""
        current = {self._path(user, number) for user, number in self.rounds.items()}
        for path in self._folder.glob("[0-9]*.safetensors"):
            if path not in current and int(path.name.partition("-")[0]) < finished_rounds:
                path.unlink()

    def _path(self, user: str, round_number: int) -> Path:
        return self._folder / f"{round_number}-{hashlib.sha256(user.encode()).hexdigest()[:32]}.safetensors"
