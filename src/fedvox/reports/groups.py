"""Grouping runs that differ only in their seed, and naming each group by what sets it apart."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np

from fedvox.recipe.loading import as_text
from fedvox.recipe.schema import PATHS
from fedvox.reports.published import PublishedRun
from fedvox.runs.folder import published_name

# Where many settings differ at once, these name a group best.
_TELLING = ("mode", "privacy.clipping", "privacy.epsilon", "privacy.sigma", "server.optimizer", "cohort")
_DEFINING = ("mode", "privacy.epsilon")  # Left out of a label, their effect would pass for another setting's.
_SHORT_LABEL = 3
MODEL_KEYS = ("init", "model.architecture")  # They say what a model is, so they come first in any label.


@dataclass(frozen=True)
class Group:
    runs: list[PublishedRun]
    differences: dict[str, str]  # every setting in which some group differs, as text
    name: dict[str, str]  # enough of those to tell this group from the others

    @property
    def label(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.name.items()) or "all runs"

    @cached_property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings

    @property
    def wers(self) -> list[float]:
        return [run.wer for run in self.runs if run.wer is not None]

    @property
    def wer(self) -> float | None:
        return float(np.mean(self.wers)) if self.wers else None

    @property
    def deviation(self) -> float | None:
        return float(np.std(self.wers, ddof=1)) if len(self.wers) > 1 else None

    @cached_property
    def interval(self) -> list[float]:
        """The mean of the runs' intervals: they share their dev speakers, so repeats do not narrow it."""
        return _mean([run.interval for run in self.runs if run.interval])

    @property
    def edit_rates(self) -> list[float]:
        return _mean([run.edit_rates for run in self.runs if run.evaluation])

    @cached_property
    def spread(self) -> list[float]:
        """The 10th, 25th, 50th, 75th and 90th percentile of a speaker's WER."""
        rates = [run.speakers.rates for run in self.runs if run.speakers]
        return np.percentile(np.concatenate(rates), [10, 25, 50, 75, 90]).tolist() if rates else []

    @property
    def weakest(self) -> PublishedRun:
        """The run with the least privacy."""
        return max(self.runs, key=lambda run: np.inf if run.epsilon is None else run.epsilon)

    @property
    def total_epsilon(self) -> float | None:
        """The largest that a run states. A server does not know its sites' other runs."""
        totals = (run.total_epsilon for run in self.runs if not run.recipe.deployed)
        return max(filter(None, totals), default=None)

    def curve(self, metric: str) -> dict[int, float]:
        """The mean over the runs, at the rounds that all of them have."""
        curves = [run.curve(metric) for run in self.runs]
        shared = sorted(set(curves[0]).intersection(*curves))
        return {number: float(np.mean([curve[number] for curve in curves])) for number in shared}


def group_runs(runs: Sequence[PublishedRun]) -> list[Group]:
    """The groups, best first."""
    alike: dict[str, list[PublishedRun]] = {}
    for run in runs:
        alike.setdefault(repr(run.settings | {"seed": None}), []).append(run)
    settings = [members[0].settings for members in alike.values()]
    keys = [key for key in settings[0] if key != "seed" and any(s[key] != settings[0][key] for s in settings)]
    columns = {key: _texts(key, [each[key] for each in settings]) for key in keys}
    naming = keys if len(keys) <= _SHORT_LABEL else _telling_apart(columns)
    naming.sort(key=lambda key: key not in MODEL_KEYS)
    groups = [
        Group(members, {key: columns[key][at] for key in keys}, {key: columns[key][at] for key in naming})
        for at, members in enumerate(alike.values())
    ]
    return sorted(groups, key=lambda group: np.inf if group.wer is None else group.wer)


def best_by(
    groups: Sequence[Group], value: Callable[[Group], float], line: Callable[[Group], str]
) -> dict[str, dict[float, Group]]:
    """For each line and each value along it, the group with the lowest WER. `groups` come best first."""
    lines: dict[str, dict[float, Group]] = {}
    for group in groups:
        lines.setdefault(line(group), {}).setdefault(value(group), group)
    return {name: dict(sorted(lines[name].items())) for name in sorted(lines)}


def format_value(value: Any) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else as_text(value)


def _texts(key: str, values: list[Any]) -> list[str]:
    if key == "init":  # A run's seed is in a folder called `model`, which tells nothing.
        names = [published_name(value) if value else "random weights" for value in values]
        if len(set(names)) == len(set(values)):
            return names
    if key not in PATHS:
        return list(map(format_value, values))
    folders = [PurePath(value).parent for value in values if value and PurePath(value).is_absolute()]
    shared = os.path.commonpath(folders).rstrip(os.sep) + os.sep if folders else ""
    return [format_value(value).removeprefix(shared) for value in values]


def _telling_apart(columns: dict[str, list[str]]) -> list[str]:
    """Greedily pick the keys that are needed to tell the groups apart."""
    chosen: list[str] = []
    distinct = 1
    for key in sorted(
        columns, key=lambda key: (key != MODEL_KEYS[0], key not in MODEL_KEYS, key not in _TELLING)
    ):
        count = len(set(zip(*(columns[each] for each in [*chosen, key]), strict=True)))
        if count > distinct or (key in _DEFINING and len(chosen) < _SHORT_LABEL):
            chosen, distinct = [*chosen, key], count
    return chosen


def _mean(rows: Sequence[Sequence[float]]) -> list[float]:
    return np.mean(rows, axis=0).tolist() if rows else []
