"""A run folder's paths and lock. In a private run, everything outside `private/` may be published."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedvox.errors import FedvoxError
from fedvox.files import OWNER_ONLY, exclusive, make_folder, remove_scratch
from fedvox.runs.migrations import read_statement

FORMAT = 1  # of the JSON files in a run folder
EXACT_SCORE = "held_out.json"  # of the held-out speakers: in a run's private/, and in a node's folder


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.recipe = self.path / "recipe.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.privacy = self.path / "privacy.json"
        self.evaluation = self.path / "evaluation.json"
        self.report = self.path / "report.html"
        self.protection = self.path / "data-protection.html"
        self.audit = self.path / "audit.json"
        self.model = self.path / "model"
        self.baseline = self.path / "baseline"
        self.tensorboard = self.path / "tensorboard"
        self.private = self.path / "private"
        self.checkpoint = self.private / "checkpoint.safetensors"
        self.key = self.private / "key"
        self.speakers = self.private / "speakers.json"
        self.entry = self.private / "ledger.json"
        self.log = self.private / "log.txt"
        self.private_evaluation = self.private / "evaluation.json"
        self.full_report = self.private / "report.html"
        self.baseline_speakers = self.private / "baseline-speakers.json"
        self.diagnostics = self.private / "diagnostics.json"
        self.private_report = self.private / "diagnostics.html"
        self.traffic = self.private / "traffic.jsonl"
        self.rendezvous = self.private / "rendezvous"
        self.controls = self.private / "controls"
        self.labelled = self.private / "labels" / "train.jsonl"

    def statement(self) -> dict[str, Any] | None:
        """The published privacy statement, if the run has begun."""
        if not self.privacy.exists():
            return None
        statement = read_statement(self.privacy, FORMAT)
        if missing := [key for key in ("epsilon", "rounds", "finished") if key not in statement]:
            raise FedvoxError(f"{self.privacy} has lost its key {missing[0]!r}. Restore it from a copy.")
        return statement

    def seal(self) -> None:
        """Make all of `private/` owner-only: a copy of the folder may have lost its modes."""
        for path in (self.private, *self.private.rglob("*")):
            if not path.is_symlink():
                path.chmod(0o700 if path.is_dir() else OWNER_ONLY)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder if need be, and keep other processes out. A run that did no work leaves none."""
        created = not self.path.exists()
        if self.path.is_file():
            raise FedvoxError(f"{self.path} is a file. Name a folder as --out.")
        if not created and not self.private.is_dir() and any(self.path.iterdir()):
            raise FedvoxError(
                f"{self.path} holds other files, or a run without its private/. Choose a new --out."
            )
        make_folder(self.path)
        make_folder(self.private, 0o700)
        with exclusive(self.private, f"Another process is training in {self.path}"):
            try:
                for folder in (self.path, self.model, self.private, self.controls):
                    remove_scratch(folder)
                self.seal()
                yield
            finally:
                if created and not (self.checkpoint.exists() or self.labelled.parent.exists()):
                    shutil.rmtree(self.path)


def published_name(model: str) -> str:
    """A model's name on the hub, or its folder's name without the path that leads there."""
    path = Path(model)
    if not path.is_absolute():
        return model
    run = RunFolder(path.parent)
    return {run.model: run.path.name, run.baseline: f"{run.path.name}/{path.name}"}.get(path, path.name)
