"""Saying in one sentence whether a model is better than another. Needs no torch."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedvox.evaluation.evidence import FEWEST_SPEAKERS, Against, outcome
from fedvox.privacy.accounting.epsilon import rounded_up

_OPENINGS = {
    "better": "Better than",
    "worse": "Worse than",
    "not distinguishable": "Not distinguishable from",
}


def comparison(other: str, measure: str, wer: float, against: Against, speakers: int) -> str:
    """A sentence without its full stop. `other` names the other model, and `measure` the WER."""
    if against.interval and speakers >= FEWEST_SPEAKERS:
        low, high = against.interval
        grounds = f"95% interval {low:+.1f} to {high:+.1f}, over {speakers:,} speakers"
    else:
        grounds = f"judging that takes {FEWEST_SPEAKERS} or more speakers, and a speaker on every row"
    return (
        f"{_OPENINGS[outcome(against, speakers)]} {other}: {measure} is {wer:.1f} against {against.wer:.1f}, "
        f"a difference of {against.difference:+.1f} points ({grounds})"
    )


def run_verdict(
    evaluation: Mapping[str, Any], metrics: Sequence[Mapping[str, Any]], privacy: Mapping[str, Any]
) -> str:
    """From a run's published files. `evaluation` is empty without a dev set."""
    start = "the seed model" if evaluation.get("starts_as_seed_model") else "the model before training"
    measure = "WER on synthetic dev speech" if evaluation.get("synthetic") else "dev WER"
    cost = "with no privacy guarantee"
    if privacy["epsilon"] is not None:
        cost = f"at epsilon {rounded_up(privacy['epsilon'])}{'' if privacy['secure'] else ' (not secure)'}"
    if stored := evaluation.get("against"):
        against, speakers = Against(**stored), len(evaluation["speakers"])
        verdict = f"{comparison(start, measure, evaluation['wer'], against, speakers)}, {cost}."
        if stored := evaluation.get("against_public"):
            baseline = "the baseline, which has the public speakers alone"
            verdict += f" {comparison(baseline, measure, evaluation['wer'], Against(**stored), speakers)}."
        return verdict
    cure = "`fedvox eval RUN MANIFEST --against MODEL`"
    if not metrics or metrics[-1]["wer"] is None:
        return f"Not judged, because the run has no dev set: {cure} compares it with another model."
    if len(metrics) == 1:
        start = "the baseline" if "public_wer" in evaluation else start
        return f"Not judged yet: only {start} has been scored, and its {measure} is {metrics[0]['wer']:.1f}."
    return (
        f"Not judged: {measure} is {metrics[-1]['wer']:.1f} against {metrics[0]['wer']:.1f} before training, "
        f"{cost}, but the run kept no errors of round 0, so only {cure} can give the difference an interval."
    )
