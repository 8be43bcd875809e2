import pytest
from pydantic import ValidationError

from fedvox.optim.optimizers import learning_rate
from fedvox.optim.settings import ServerSettings


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [8, 8, 8, 8, 8, 8]),
        ({"warmup": 4}, [2, 4, 6, 8, 8, 8]),
        ({"schedule": "step"}, [8, 4, 4, 2, 2, 1]),
        ({"schedule": "step", "decay_rate": 0.25}, [8, 2, 2, 0.5, 0.5, 0.125]),
        ({"schedule": "exponential", "decay_rate": 0.25}, [8, 8, 4, 2, 1, 0.5]),
        ({"schedule": "exponential", "decay_rate": 0.25, "warmup": 4}, [2, 4, 3, 2, 1, 0.5]),
    ],
)
def test_rates(settings, expected):
    settings = ServerSettings(lr=8, decay_start=1, decay_period=2, **settings)
    assert [learning_rate(settings, step) for step in range(6)] == pytest.approx(expected)


@pytest.mark.parametrize(
    "bad", [{"lr": float("nan")}, {"lr": 0}, {"beta2": 1}, {"eps": 1e-50}, {"decay_period": 0}, {"rate": 1}]
)
def test_settings_that_would_break_a_step_are_refused(bad):
    with pytest.raises(ValidationError, match=next(iter(bad))):
        ServerSettings(**bad)
