"""The server's learning rate, round by round."""

from fedvox.optim.settings import ServerSettings


def learning_rate(settings: ServerSettings, step: int) -> float:
    """The rate at `step`, counted from 0.

    Warm-up multiplies by (step + 1) / warmup, so the first round already moves the weights.
    `step` decay multiplies by decay_rate at decay_start and again after each decay_period.
    `exponential` decay multiplies by decay_rate ^ ((step - decay_start) / decay_period), without stairs.
    """
    assert settings.lr != "auto"  # A calibrated rate has no schedule.
    rate = settings.lr * min(1.0, (step + 1) / max(1, settings.warmup))
    elapsed = step - settings.decay_start
    if settings.schedule == "constant" or elapsed < 0:
        return rate
    if settings.schedule == "step":
        return rate * (settings.decay_rate or 0.5) ** (1 + elapsed // settings.decay_period)
    return rate * (settings.decay_rate or 0.6) ** (elapsed / settings.decay_period)
