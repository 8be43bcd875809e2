"""Draw the test WER of words-pretrained against epsilon, from the results of `levers.py`.

python studies/draw_epsilon.py studies/levers.csv docs/words.png
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

BUDGETS = ["1", "2", "4", "8", "none"]
COLOUR = "#0072b2"
TITLE = "Ten spoken words, 1,450 speakers, from wav2vec2-base-960h"


def main() -> None:
    table, picture = sys.argv[1:]
    scores = defaultdict(list)
    with Path(table).open(newline="") as file:
        for row in csv.DictReader(file):
            if row["test_wer"]:
                scores[row["name"].rpartition("-")[0]].append(float(row["test_wer"]))
    for name, tests in scores.items():
        print(f"{name}: test WER {mean(tests):.2f}, the mean of {tests}")

    runs = [scores[f"final-pretrained-{budget}"] for budget in BUDGETS]
    means = list(map(mean, runs))
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(means[:-1], color=COLOUR, marker="o", label="mean")
    axes.plot(len(means) - 1, means[-1], color=COLOUR, marker="o")
    axes.axhline(means[-1], color="grey", linestyle=":", linewidth=1)
    for place, tests in enumerate(runs):
        label = None if place else "one run"
        axes.plot([place] * len(tests), tests, "_", color=COLOUR, alpha=0.5, markersize=14, label=label)
        axes.annotate(
            f"{means[place]:.1f}", (place, max(tests)), (0, 6), textcoords="offset points", ha="center"
        )
    axes.set_xticks(range(len(BUDGETS)), [*BUDGETS[:-1], "no noise"])
    axes.set(xlabel="true epsilon for a speaker, at delta 1e-4", ylabel="test WER (%)")
    axes.set(ylim=(0, 1.2 * max(map(max, runs))), title=TITLE)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower left")
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main()
