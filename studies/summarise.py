"""Print the results of words.py, and draw their picture for docs/results.md.

python studies/summarise.py studies/results.csv docs/clipping.png
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean, stdev

from matplotlib.figure import Figure

Rows = list[dict[str, str]]
MODELS = {"shallow": "3 blocks of width 64", "deep": "12 blocks of width 32"}
RULES = {"global": ("#0072b2", "o"), "uniform": ("#d55e00", "s"), "dim": ("#009e73", "^")}


def values(rows: Rows, column: str) -> list[float]:
    return [float(row[column]) for row in rows if row[column]]


def print_tables(conditions: dict[tuple[str, str, str], Rows]) -> None:
    for (study, group, name), rows in conditions.items():
        test, ratios = values(rows, "test_wer"), values(rows, "signal_to_noise")
        cells = [study, group, name, rows[0]["rate"], f"{mean(test):.1f} ± {stdev(test):.1f}"]
        print("|", " | ".join([*cells, f"{mean(ratios):.3f}" if ratios else "", rows[0]["epsilon"]]), "|")


def draw(conditions: dict[tuple[str, str, str], Rows], path: str) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    panels = figure.subplots(1, len(MODELS), sharey=True)
    for axes, (model, title) in zip(panels, MODELS.items(), strict=True):
        for place, (rule, (colour, marker)) in enumerate(RULES.items()):
            points = {
                float(group.split()[-1]): values(rows, "test_wer")
                for (_, group, name), rows in conditions.items()
                if name == rule and group.startswith(model)
            }
            axes.errorbar(
                [sigma * 1.06 ** (place - 1) for sigma in points],  # side by side, so that the bars show
                list(map(mean, points.values())),
                list(map(stdev, points.values())),
                color=colour,
                marker=marker,
                capsize=3,
                label=rule,
            )
        axes.set(xscale="log", xlabel="sigma", title=title)
        axes.set_xticks(list(points), [f"{sigma:g}" for sigma in points])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
    panels[0].set_ylabel("test WER (%), mean ± SD of 3 seeds")
    panels[0].legend(title="clipping", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    conditions = defaultdict(list)
    with Path(sys.argv[1]).open(newline="") as file:
        for row in csv.DictReader(file):
            conditions[row["study"], row["group"], row["name"]].append(row)
    print_tables(conditions)
    draw(conditions, sys.argv[2])


if __name__ == "__main__":
    main()
