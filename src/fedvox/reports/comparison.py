"""The charts that compare groups of runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from fedvox.reports.charts import COLOURS, GREY, Chart, Line
from fedvox.reports.groups import MODEL_KEYS, Group, best_by, format_value

_NOISE = ("privacy.sigma", "privacy.epsilon")


def colour(rank: int) -> str:
    """The colour of the group with this rank; grey once the palette runs out."""
    return COLOURS[rank] if rank < len(COLOURS) else GREY


def by_round(groups: Sequence[Group]) -> list[Chart]:
    charts = []
    for metric, title in (("wer", "Dev WER by round (%)"), ("epsilon", "Epsilon by round")):
        lines = [Line(group.label, colour(rank), group.curve(metric)) for rank, group in enumerate(groups)]
        if drawn := [line for line in lines if line.points]:
            charts.append(Chart(title, "round", drawn))
    return charts


def by_setting(groups: Sequence[Group]) -> list[Chart]:
    """WER against sigma by clipping rule, and against each other number that names the groups."""
    by_model: dict[str, list[Group]] = {}
    for group in groups:
        by_model.setdefault(_named([key for key in MODEL_KEYS if key in group.name], group), []).append(group)
    # A line through two models' scores would credit the setting with the difference between them.
    return [
        replace(chart, title=f"{chart.title}, {model}" if model else chart.title)
        for model, alike in by_model.items()
        for chart in _of_one_model(alike)
    ]


def _of_one_model(groups: Sequence[Group]) -> list[Chart]:
    scored = [group for group in groups if group.wers]
    federated = [group for group in scored if group.settings["mode"] == "federated"]
    charts = []
    if len(set(map(_sigma, federated))) > 1 or (
        any(map(_sigma, federated)) and len(set(map(_rule, federated))) > 1
    ):
        charts.append(
            _trend("Dev WER against sigma, by clipping rule (%)", "sigma", federated, _sigma, _rule)
        )
    keys = [key for key in groups[0].name if key not in MODEL_KEYS] if scored else []
    numeric = [
        key for key in keys if all(type(each.settings[key]) in (int, float, type(None)) for each in scored)
    ]
    named = [key for key in keys if key not in numeric]
    for key in numeric:
        having = [group for group in scored if group.settings[key] is not None]
        if key not in _NOISE and len({group.settings[key] for group in having}) > 1:
            others = named or [each for each in numeric if each != key]
            line = partial(_named, others[:1])
            charts.append(_trend(f"Dev WER against {key} (%)", key, having, partial(_setting, key), line))
    return charts


def _trend(
    title: str,
    across: str,
    groups: Sequence[Group],
    value: Callable[[Group], float],
    line: Callable[[Group], str],
) -> Chart:
    steps = sorted(set(map(value, groups)))  # evenly spaced, which leaves room for 0 among powers of ten
    lines = []
    for rank, (name, best) in enumerate(best_by(groups, value, line).items()):
        points = {steps.index(at): group.wer for at, group in best.items() if group.wer is not None}
        ranges = {steps.index(at): (min(group.wers), max(group.wers)) for at, group in best.items()}
        lines.append(Line(name, colour(rank), points, ranges))
    notes = []
    if any(len(group.wers) > 1 for group in groups):
        notes.append("Points are means over seeds; bars run from the best seed to the worst.")
    if sum(len(each.points) for each in lines) < len(groups):
        notes.append("Each point is the best on dev of the settings that share it.")
    labels = [f"{step:.3g}" if isinstance(step, float) else format_value(step) for step in steps]
    return Chart(title, across, lines, " ".join(notes), labels)


def _sigma(group: Group) -> float:
    return group.runs[0].privacy["sigma"]


def _rule(group: Group) -> str:
    return group.runs[0].privacy["clipping"] or "no clipping"


def _setting(key: str, group: Group) -> float:
    return group.settings[key]


def _named(keys: Sequence[str], group: Group) -> str:
    return ", ".join(f"{key}={group.name[key]}" for key in keys)
