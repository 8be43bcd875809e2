import pytest

from fedvox.evaluation.verdict import run_verdict

PRIVATE = {"epsilon": 7.991, "secure": True}
METRICS = [{"wer": 38.4}, {"wer": 30.7}]


def evaluation(interval, speakers=8, **others):
    against = {"wer": 38.4, "difference": -7.7, "interval": interval}
    return {
        "wer": 30.7,
        "against": against,
        "speaker_count": speakers,
        "starts_as_seed_model": True,
    } | others


def test_the_sentence():
    assert run_verdict(evaluation([-10.3, -5.1]), METRICS, PRIVATE) == (
        "Better than the seed model: dev WER is 30.7 against 38.4, a difference of -7.7 points (95% interval "
        "-10.3 to -5.1, over 8 speakers), at epsilon 8."
    )


@pytest.mark.parametrize(
    ("stored", "privacy", "parts"),
    [
        (evaluation([-16, 0.6]), PRIVATE, ["Not distinguishable from the seed model", "-16.0 to +0.6"]),
        (evaluation([-9, -6], speakers=4), PRIVATE, ["Not distinguishable", "5 or more speakers"]),
        (evaluation(None, speakers=0), PRIVATE, ["Not distinguishable", "-7.7 points", "on every row"]),
        (evaluation([-9, -6], starts_as_seed_model=False), PRIVATE, ["than the model before training"]),
        (evaluation([-9, -6], synthetic=True), PRIVATE, ["synthetic"]),
        (evaluation([-9, -6]), PRIVATE | {"secure": False}, ["epsilon 8 (not secure)"]),
        (evaluation([-9, -6]), {"epsilon": None}, ["with no privacy guarantee"]),
    ],
)
def test_it_claims_no_more_than_is_known(stored, privacy, parts):
    verdict = run_verdict(stored, METRICS, privacy)
    assert all(part in verdict for part in parts), verdict


def test_without_a_dev_set_or_a_trained_round_nothing_is_judged():
    assert run_verdict({}, [{"wer": None}] * 2, PRIVATE).startswith("Not judged, because the run has no dev")
    assert run_verdict({"against": None}, METRICS[:1], PRIVATE).startswith("Not judged yet")
