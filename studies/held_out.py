"""How often the held-out score's 95% interval holds the truth, and how many speakers a verdict needs.

    python -m studies.held_out --out studies/held_out.csv

A trial draws held-out speakers from one of the populations of studies/intervals.py, bounds their counts and
adds the noise of three nodes with one colluder, at delta 1e-3. The trained model's WER is `gain` times the
seed's. The truth is the difference in bounded WER among 100 speakers a trial. `coverage` is how often the
interval holds it, of the trials that gave one, and `better` and `worse` are the verdicts, of all trials.
"""

import argparse
import csv
import math
from itertools import product
from pathlib import Path

import numpy as np

from fedvox.evaluation.held_out import MOST_WORDS, Counts, bounded_sum, estimate
from fedvox.privacy.accounting.epsilon import calibrate
from fedvox.privacy.ledger import Spend
from studies.intervals import POPULATIONS, Population

SHARES = math.sqrt(3 / 2)  # of the noise: three nodes' against a trusted server's


def deviation_at(epsilon: float) -> float:
    release = Spend("poisson", 1, 1, 0, 1, everyone=True)
    return SHARES * calibrate(epsilon, 1e-3, "pld", release) if math.isfinite(epsilon) else 0.0


def trials_of(
    population: Population, gain: float, speakers: list[int], deviations: list[float], trials: int
) -> dict[tuple[int, float], dict[str, float]]:
    """The results by number of speakers and deviation."""
    rng, results = np.random.default_rng(0), {}
    (seed, words), (trained, _) = (model.T for model in population.draw(100 * trials, [1, gain], rng))
    seed, trained = np.minimum(seed, words), np.minimum(trained, words)
    weights = np.minimum(1, MOST_WORDS / words)
    truth = 100 * (weights * (trained - seed)).sum() / (weights * words).sum()
    vectors = np.array(
        [
            bounded_sum({"": Counts(before, before, count)}, {"": Counts(after, after, count)})
            for before, after, count in np.stack([seed, trained, words], 1)[: 25 * trials].tolist()
        ]
    )
    for count, deviation in product(speakers, deviations):
        totals = (vectors[rng.integers(len(vectors), size=count)].sum(0) for _ in range(trials))
        scores = [estimate(total + rng.normal(0, deviation, len(total)), deviation) for total in totals]
        intervals = np.array([score["interval"] for score in scores if score["interval"]]).reshape(-1, 2)
        held = (intervals[:, 0] <= truth) & (truth <= intervals[:, 1])
        outcomes = [score["outcome"] for score in scores]
        results[count, deviation] = {
            "truth": round(truth, 1),
            "judged": round(100 * len(held) / trials, 1),
            "coverage": round(100 * held.mean(), 1) if len(held) else math.nan,
            "half_width": round(np.median(np.diff(intervals)) / 2, 1) if len(held) else math.nan,
            **{name: round(100 * outcomes.count(name) / trials, 1) for name in ("better", "worse")},
        }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--speakers", type=int, nargs="+", default=[10, 25, 50, 100, 300])
    parser.add_argument("--epsilons", type=float, nargs="+", default=[2, 8, math.inf])
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--out", type=Path, required=True)
    arguments, rows = parser.parse_args(), []
    epsilons = {deviation_at(epsilon): epsilon for epsilon in arguments.epsilons}
    for (name, population), gain in product(POPULATIONS.items(), [1, 0.85, 0.7]):
        results = trials_of(population, gain, arguments.speakers, list(epsilons), arguments.trials)
        for (speakers, deviation), result in results.items():
            case = {"population": name, "gain": gain, "epsilon": epsilons[deviation], "speakers": speakers}
            rows.append(case | {"trials": arguments.trials} | result)
    with arguments.out.open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        table.writeheader()
        table.writerows(rows)


if __name__ == "__main__":
    main()
