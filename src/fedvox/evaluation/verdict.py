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
    cost = "with no privacy guarantee"
    if privacy["epsilon"] is not None:
        cost = f"at epsilon {rounded_up(privacy['epsilon'])}{'' if privacy['secure'] else ' (not secure)'}"
    if not (held_out := privacy.get("held_out")):
        return _dev_verdict(evaluation, metrics, cost)
    on_dev = [_dev_verdict(evaluation, metrics, cost)] if evaluation else []
    return " ".join([_held_out_verdict(held_out, cost), *on_dev])


def _held_out_verdict(score: Mapping[str, Any], cost: str) -> str:
    if reason := score.get("failure"):
        return f"Not judged on the held-out speakers, because {reason}."
    about, noise = ("about ", "the noise and ") if score["noise_multiplier"] else ("", "")
    speakers = f"{about}{score['speakers']:,} {'synthetic ' * score['synthetic']}held-out speakers"
    if not score["interval"]:
        return f"Not judged, because {speakers} are too few. A later run needs a larger data.held_out."
    start = "the seed model" if score["starts_as_seed_model"] else "the model before training"
    low, high = score["interval"]
    return (
        f"{_OPENINGS[score['outcome']]} {start}: on {speakers}, bounded WER is {about}{score['wer']:.1f} "
        f"against {score['seed_wer']:.1f}, a difference of {score['difference']:+.1f} points (95% interval "
        f"{low:+.1f} to {high:+.1f}, which allows for {noise}the sample of speakers), {cost}."
    )


def _dev_verdict(evaluation: Mapping[str, Any], metrics: Sequence[Mapping[str, Any]], cost: str) -> str:
    start = "the seed model" if evaluation.get("starts_as_seed_model") else "the model before training"
    measure = "WER on synthetic dev speech" if evaluation.get("synthetic") else "dev WER"
    if stored := evaluation.get("against"):
        against, speakers = Against(**stored), evaluation["speaker_count"]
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
