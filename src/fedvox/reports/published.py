"""A run as a report sees it: its files outside `private/`, and nothing else."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedvox.errors import FedvoxError
from fedvox.evaluation.evidence import Against, Outcome, outcome
from fedvox.evaluation.intervals import Interval
from fedvox.evaluation.scoring import EDITS
from fedvox.manifest import synthetic
from fedvox.recipe.loading import flatten, load_recipe
from fedvox.recipe.schema import WITHOUT_EFFECT, Recipe
from fedvox.reports.scores import SpeakerErrors
from fedvox.runs.entries import note_runs
from fedvox.runs.folder import RunFolder, published_name
from fedvox.runs.results import Run


@dataclass(frozen=True)
class PublishedRun(Run):
    recipe: Recipe

    @classmethod
    def open(cls, path: str | Path) -> "PublishedRun":
        run = Run.open(path)
        recipe = load_recipe(RunFolder(path).recipe)
        return cls(run.path, run.privacy, run.metrics, recipe, evaluation=run.evaluation)

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def seed_model(self) -> str | None:
        return self.recipe.init and published_name(self.recipe.init)

    @property
    def labelled_by(self) -> list[str]:
        """The models that wrote the training text which no person had."""
        return self.privacy.get("labelled_by", [])

    @property
    def outcome(self) -> Outcome | None:
        """That of `verdict`, against the baseline if there is one; None if the run was not judged."""
        if self.privacy.get("held_out", {}).get("interval"):
            return self.privacy["held_out"]["outcome"]
        score = self.evaluation or {}
        against = score.get("against_public") or score.get("against")
        return outcome(Against(**against), score["speaker_count"]) if against else None

    @property
    def settings(self) -> dict[str, Any]:
        """Those that can change the result, by dotted key. A noise seed is a secret, so it is hidden."""
        values = flatten(self.recipe.model_dump(), str(self.path))
        values["privacy.noise_seed"] = None if self.recipe.privacy.noise_seed is None else "set"
        if not self.recipe.data.teacher:
            values["data.min_confidence"] = None
        if not self.recipe.data.public:
            values |= dict.fromkeys(key for key in values if key.startswith("baseline."))
        values |= dict.fromkeys(f"server.{key}" for key in self.recipe.server.without_effect)
        return {key: value for key, value in values.items() if key not in {"format", *WITHOUT_EFFECT}}

    @property
    def synthetic(self) -> bool:
        if self.evaluation:
            return self.evaluation["synthetic"]
        dev = self.recipe.data.dev or ""
        return dev.startswith(synthetic.PREFIX) or Path(dev).parent.name == synthetic.FOLDER.name

    @property
    def unfinished(self) -> bool:
        return self.privacy["rounds"] < self.recipe.rounds

    @property
    def speakers(self) -> SpeakerErrors | None:
        found = SpeakerErrors.of(self.evaluation) if self.evaluation else None
        return found if found and found.words.any() else None

    @property
    def interval(self) -> Interval | None:
        """Of the dev WER. An evaluation that has each speaker's counts may lack it."""
        return self.speakers.interval() if self.speakers else (self.evaluation or {}).get("interval")

    @property
    def edit_rates(self) -> list[float]:
        """Substitutions, deletions and insertions per 100 reference words. They add up to the WER."""
        score = self.evaluation
        return [100 * score[kind] / max(1, score["words"]) for kind in EDITS] if score else []

    def curve(self, metric: str) -> dict[int, float]:
        return {row["round"]: row[metric] for row in self.metrics if row.get(metric) is not None}


def open_all(paths: Iterable[str | Path]) -> list[PublishedRun]:
    """Each run once. A folder that is no run stands for the runs directly inside it."""
    found: dict[Path, Path] = {}
    for path in (Path(each).expanduser() for each in paths):
        inside = [path] if _is_run(path) else sorted(filter(_is_run, path.glob("*/")))
        if not inside:
            raise FedvoxError(f"{path} holds no run. Name the --out of a train or sweep command.")
        found |= {each.resolve(): each for each in inside}
    if not found:
        raise FedvoxError("There are no runs to report on. Name at least one run folder.")
    runs = [PublishedRun.open(path) for path in found.values()]
    note_runs(*found)
    return runs


def _is_run(path: Path) -> bool:
    return RunFolder(path).metrics.is_file()
