"""The demo: a seed trained on public voices, adapted privately to voices that sound different."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedvox.errors import log
from fedvox.evaluation.scoring import Score, count_errors
from fedvox.experiments.reported_run import train_and_report
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import manifest_path
from fedvox.models.folder import find_model
from fedvox.models.recognition import recognise_rows
from fedvox.recipe.loading import load_recipe
from fedvox.speech.cache import FeatureCache
from fedvox.training.loop import Progress

EXAMPLES = 8
USERS = 1200  # of synthetic:users, which is no secret


@dataclass(frozen=True)
class Demo:
    """WER is on held-out synthetic speakers like the users."""

    wer_before: float
    wer_after: float
    epsilon: float
    delta: float
    speakers: int
    transcripts: list[dict[str, str]]  # each a `reference`, and what the models wrote `before` and `after`


def demo(
    out: str | Path,
    *,
    quick: bool = False,
    progress: Callable[[Progress], None] | None = None,
    overwrite: bool = False,
) -> Demo:
    """Train `out`/seed and `out`/private on the synthetic corpus. The same call again resumes.

    `quick` trains for two rounds each: enough to check an installation, and too few to learn.
    """
    seed_run, private = Path(out) / "seed", Path(out) / "private"
    short = {"rounds": 2, "cohort": 4} if quick else {}
    log.info("1/2  Training a seed model centrally, on synthetic voices with English accents.")
    train_and_report(load_recipe("demo-seed", short), seed_run, progress, overwrite)
    log.info("2/2  Adapting it privately to synthetic voices with foreign accents, over a telephone line.")
    privacy = train_and_report(
        load_recipe("demo-private", {"init": seed_run, "privacy.population": USERS, **short}),
        private,
        progress,
        overwrite,
    ).privacy

    test = Manifest(manifest_path("synthetic:test"))
    references = [utterance.text for utterance in test]
    with closing(FeatureCache(gigabytes=0)) as cache:
        before, after = (_transcripts(run, test, cache) for run in (seed_run, private))
    wers = [Score.of(np.array(list(map(count_errors, references, each)))).wer for each in (before, after)]
    rows = np.linspace(0, len(test) - 1, EXAMPLES).astype(int)  # evenly spaced, not picked
    examples = [{"reference": references[row], "before": before[row], "after": after[row]} for row in rows]
    return Demo(wers[0], wers[1], privacy["epsilon"], privacy["delta"], privacy["population"], examples)


def _transcripts(run: Path, manifest: Manifest, cache: FeatureCache) -> list[str]:
    found = recognise_rows(find_model(run).load(), manifest, np.arange(len(manifest)), cache)
    return [text for _, text in sorted(found)]
