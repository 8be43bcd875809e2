"""Reading a run folder's public files. Needs no torch."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedvox.errors import FedvoxError
from fedvox.evaluation.verdict import run_verdict
from fedvox.files import check_format
from fedvox.runs.folder import FORMAT, RunFolder
from fedvox.runs.migrations import read_evaluation, upgrade_metrics


@dataclass(frozen=True)
class Run:
    """A run as it was last published."""

    path: Path
    privacy: dict[str, Any]  # privacy.json
    metrics: list[dict[str, Any]]  # the rows of metrics.jsonl
    # evaluation.json; None without a dev set
    evaluation: dict[str, Any] | None = field(default=None, kw_only=True, repr=False)

    @classmethod
    def open(cls, path: str | Path) -> "Run":
        folder = RunFolder(path)
        privacy = folder.statement()
        if privacy is None or not folder.metrics.is_file():
            raise FedvoxError(f"{path} is not a run folder. Name the --out of a train command.")
        try:
            metrics = [json.loads(line) for line in folder.metrics.read_bytes().splitlines() if line.strip()]
        except ValueError as error:
            raise FedvoxError(
                f"{folder.metrics} is not valid JSON Lines ({error}). Restore it from a copy."
            ) from None
        for row in metrics:
            check_format(folder.metrics, row, FORMAT)
        evaluation = None
        if folder.evaluation.is_file():
            evaluation = read_evaluation(folder.evaluation, FORMAT, folder.recipe)
        return cls(folder.path, privacy, list(map(upgrade_metrics, metrics)), evaluation=evaluation)

    @property
    def verdict(self) -> str:
        """One sentence: whether training made the model better on dev, by how much, and at which epsilon."""
        return run_verdict(self.evaluation or {}, self.metrics, self.privacy)

    @property
    def wer(self) -> float | None:
        """The latest WER on the dev set, in percent; None without one."""
        return self.metrics[-1]["wer"] if self.metrics else None

    @property
    def normaliser(self) -> str | None:
        """The one that `wer` was measured with."""
        return None if self.wer is None else self.metrics[-1]["normaliser"]

    @property
    def epsilon(self) -> float | None:
        """None if the run has no guarantee."""
        return self.privacy["epsilon"]

    @property
    def total_epsilon(self) -> float | None:
        """The largest total of any of its speakers over all runs, when this one ended; None if unknown."""
        return self.privacy["total_epsilon"]
