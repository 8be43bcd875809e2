"""How often the 95% intervals hold the truth, on simulated speakers. docs/results.md has the results.

    python studies/intervals.py --out studies/intervals.csv

A trial draws a test set from a population of speakers, each with a number of words and an error rate of their
own. The truth is the whole population's WER. `percentile` is the plain percentile bootstrap, `wer` is eval's
interval, `difference` is the paired one against a model with a fifth fewer errors, and `false_verdicts` is
how often one of two equally good models is called better or worse. All are in percent of the trials.
"""

import argparse
import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import stats

from fedvox.evaluation.evidence import Against, outcome
from fedvox.evaluation.intervals import difference_interval, error_rate, wer_interval

RESAMPLES = 2000
RUNAWAY_WORDS = 100  # that a model inserts when it loops
GAIN = 0.8  # the better model's errors, as a share of the other's


@dataclass(frozen=True)
class Population:
    median_words: float  # of a speaker
    spread: float  # the deviation of the logarithm of a speaker's words
    rates: tuple[float, float]  # the beta distribution of a speaker's error rate
    runaways: float = 0  # for each word

    @property
    def wer(self) -> float:
        """Exactly, since a speaker's rate does not depend on their words."""
        return 100 * (self.rates[0] / sum(self.rates) + self.runaways * RUNAWAY_WORDS)

    def draw(self, speakers: int, gains: list[float], rng: np.random.Generator) -> list[np.ndarray]:
        """For each of several models, [speakers, 2]: errors and words. A hard speaker is hard for all."""
        words = np.ceil(self.median_words * rng.lognormal(0, self.spread, speakers)).astype(int)
        rates, models = rng.beta(*self.rates, speakers), []
        for gain in gains:
            loops = rng.binomial(words, gain * self.runaways)
            models.append(np.stack([rng.binomial(words, gain * rates) + RUNAWAY_WORDS * loops, words], 1))
        return models


POPULATIONS = {
    "even": Population(130, 0.1, (3, 6)),
    "uneven": Population(20, 1, (1.5, 6)),
    "few errors": Population(6, 0.4, (0.5, 9.5)),
    "runaways": Population(130, 0.1, (3, 6), runaways=5e-4),
}


def coverage(population: Population, speakers: int, trials: int) -> dict[str, float]:
    rng, hits = np.random.default_rng(speakers), []
    for _ in range(trials):
        model, equal, better = population.draw(speakers, [1, 1, GAIN], rng)
        plain = stats.bootstrap(
            tuple(model.T),
            error_rate,
            n_resamples=RESAMPLES,
            paired=True,
            method="percentile",
            random_state=rng,
        )
        chance = Against(0, 0, difference_interval(equal, model))
        hits.append(
            {
                "percentile": _holds(plain.confidence_interval, population.wer),
                "wer": _holds(wer_interval(model), population.wer),
                "difference": _holds(difference_interval(better, model), (GAIN - 1) * population.wer),
                "false_verdicts": outcome(chance, speakers) != "not distinguishable",
            }
        )
    return {key: round(100 * sum(each[key] for each in hits) / trials, 1) for key in hits[0]}


def _holds(interval: tuple[float, float] | None, truth: float) -> bool:
    return bool(interval and interval[0] <= truth <= interval[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--speakers", type=int, nargs="+", default=[2, 5, 8, 30])
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--out", type=Path, required=True)
    arguments, rows = parser.parse_args(), []
    for name, population in POPULATIONS.items():
        for speakers in arguments.speakers:
            rows.append({"population": name, "speakers": speakers, "trials": arguments.trials})
            rows[-1] |= coverage(population, speakers, arguments.trials)
            print(rows[-1], flush=True)
    with arguments.out.open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        table.writeheader()
        table.writerows(rows)


if __name__ == "__main__":
    main()
