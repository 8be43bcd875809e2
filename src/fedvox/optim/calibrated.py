"""`server.lr: auto`: scales for the layers and a rate, from how the model responds on public audio.

Changes are measured as the KL divergence between the model's output distributions before and after, over the
entropy of those outputs. That ratio has no unit, so the same constants serve every model and language.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

import torch
from pydantic import BaseModel
from torch import Tensor

from fedvox.optim.settings import ServerSettings

_FISHER_SAMPLES, _STEP_SAMPLES = 16, 3
CALIBRATION_GRADIENTS = _FISHER_SAMPLES + 1 + _STEP_SAMPLES
_TRIAL_CHANGE = 0.03  # Steps are measured near this change, where the divergence is still nearly quadratic.
_LEAST_INFORMATION = 1e-12  # of the largest layer's. Below it, a layer's gradient is only rounding.
# The noise on a run's mean delta, in units of the clipping bound, at which half of the noise cost is spent.
_HALF_NOISE = 0.02
_RATE_LIMIT = 2  # times the length at which a gradient that all users share would reach the step bound
_MOST_TRIALS = 8
MOMENTUM = 0.5  # Without it, the weights swing back and forth along the directions of highest curvature.


class Probe(Protocol):
    """A model, and public inputs for it."""

    def sampled_gradients(self, count: int, seed: int) -> Iterable[tuple[list[Tensor], float]]:
        """Gradients by layer of the log-likelihood of the model's own draws, each with the draws' entropy."""

    def outputs(self) -> list[Tensor]:
        """Log-probabilities [positions, classes] under the model's present weights."""


class Calibration(BaseModel, frozen=True):
    """A fixed linear map: a layer changes by its scale times its part of the clipped and noised vector.

    A random vector of length r then changes the outputs by r²/2, or by less in layers that are damped.
    """

    scales: dict[str, float]  # by layer. One that has no effect on the outputs has 0, and is not trained.
    entropy: float  # of the outputs that the changes are measured on, in nats
    curvature: float  # A vector of length r along a batch's gradient changes them by curvature · r²/2.

    def length(self, change: float) -> float:
        """Of a step along a batch's gradient that changes the outputs by so much."""
        return math.sqrt(2 * change / self.curvature)


def calibrate(
    layers: Mapping[str, Tensor], probe: Probe, damping: Callable[[str], float] = lambda _: 1.0
) -> Calibration:
    """Each scale is its layer's `damping` over the root of its mean Fisher information.

    The weights stay as they are.
    """
    weights, squares, sampled_entropy = (
        list(layers.values()),
        torch.zeros(len(layers), dtype=torch.float64),
        0.0,
    )
    for gradient, entropy in probe.sampled_gradients(_FISHER_SAMPLES, seed=0):
        squares += _norms(gradient) ** 2
        sampled_entropy += entropy
    information = squares / torch.tensor([each.numel() for each in weights]) / max(sampled_entropy, 1e-30)
    undamped = torch.where(information > _LEAST_INFORMATION * information.max(), information.rsqrt(), 0)
    scales = [damping(name) * scale for name, scale in zip(layers, undamped.tolist(), strict=True)]

    before = probe.outputs()
    entropy = max(sum(torch.special.entr(each.exp()).sum().item() for each in before), 1e-30)
    # A gradient's curvature is at least the mean over directions, which is 1, and is usually hundreds.
    curvature, curvatures = 100.0, []
    for gradient, _ in probe.sampled_gradients(1 + _STEP_SAMPLES, seed=1):
        length, start = math.sqrt(2 * _TRIAL_CHANGE / curvature), [each.detach().clone() for each in weights]
        descend(weights, gradient, scales, length)
        curvature = max(1.0, 2 * _divergence(before, probe.outputs()) / entropy / length**2)
        curvatures.append(curvature)
        _move(weights, start, gradient, [0.0] * len(weights))
    mean = sum(curvatures[1:]) / _STEP_SAMPLES  # The first trial only finds the length for the others.
    return Calibration(scales=dict(zip(layers, scales, strict=True)), entropy=entropy, curvature=mean)


@torch.no_grad()
def descend(
    weights: Sequence[Tensor], gradient: Sequence[Tensor], scales: Sequence[float], length: float
) -> None:
    """A step of this length in the calibrated coordinates, against the gradient of the weights themselves."""
    norm = (_norms(gradient) * torch.tensor(scales, dtype=torch.float64)).norm().item()
    if 0 < norm < math.inf:
        for layer, slope, scale in zip(weights, gradient, scales, strict=True):
            layer.sub_(slope, alpha=length * scale**2 / norm)


def noise_limited_rate(cost: float, deviation: float, coordinates: int, rounds: int) -> float:
    """The rate at which a run's noise changes the outputs by `cost`, or by less if it drowns the signal.

    `deviation` is that of the noise on one round's mean, in units of the clipping bound. The noise of all
    rounds changes the outputs by rate² · rounds · coordinates · deviation² / 2. Under loud noise the best
    rate falls with the variance and not with the deviation, as a Wiener filter's gain does.
    """
    if not (deviation and coordinates):
        return math.inf
    cost /= 1 + deviation**2 / rounds / _HALF_NOISE**2
    return math.sqrt(2 * cost / (rounds * coordinates)) / deviation


def calibrated_rate(
    calibration: Calibration, settings: ServerSettings, deviation: float, coordinates: int, rounds: int
) -> float:
    """Without the second limit, a run with little noise would swing about its optimum by a whole bound."""
    return min(
        noise_limited_rate(settings.noise_cost, deviation, coordinates, rounds),
        _RATE_LIMIT * calibration.length(settings.step_bound),
    )


class CalibratedOptimizer:
    """Nesterov's SGD in the calibrated coordinates. A step that changes the outputs too much is shortened.

    It reads only the noised mean and public audio, so it costs no privacy. Its momentum is a weighted mean
    of the gradients and not their sum, so it leaves the cost of the noise as it is.
    """

    def __init__(
        self,
        calibration: Calibration,
        probe: Probe,
        rate: float,
        bound: float,
        clip: Callable[[], float | None],
        agree: Callable[[Tensor], None],
    ) -> None:
        """`rate` is for a mean delta in units of the round's `clip`.

        `agree` gives every worker the first one's value of a tensor, so that all of them take the same step.
        """
        self._calibration, self._probe, self._rate, self._bound = calibration, probe, rate, bound
        self._clip, self._agree = clip, agree
        self._momentum: list[Tensor] = []  # by layer, in units of the clipping bound

    @torch.no_grad()
    def step(self, weights: Sequence[Tensor], gradients: Sequence[Tensor], step: int) -> Tensor:
        """`gradients` are in the calibrated coordinates. Returns the share of the step that was taken."""
        if not 0 < (norm := _norms(gradients).norm().item()) < math.inf:
            return weights[0].new_zeros(len(weights))
        mean = torch._foreach_div(list(gradients), self._clip() or norm)
        self._momentum = self._momentum or [torch.zeros_like(layer) for layer in mean]
        torch._foreach_lerp_(self._momentum, mean, 1 - MOMENTUM)
        direction = torch._foreach_lerp(mean, self._momentum, MOMENTUM)

        before, start, share = self._probe.outputs(), [layer.clone() for layer in weights], 1.0
        for _ in range(_MOST_TRIALS):
            rates = [share * self._rate * scale for scale in self._calibration.scales.values()]
            _move(weights, start, direction, rates)
            divergence = weights[0].new_tensor(_divergence(before, self._probe.outputs()))
            self._agree(divergence)
            if (change := divergence.item() / self._calibration.entropy) <= self._bound:
                return weights[0].new_full((len(weights),), share)
            share *= 0.95 * math.sqrt(self._bound / change) if math.isfinite(change) else 0.1
        _move(weights, start, gradients, [0.0] * len(weights))
        return weights[0].new_zeros(len(weights))

    def state_dict(self) -> dict[str, Tensor]:
        return dict(zip(self._calibration.scales, self._momentum, strict=False))

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._momentum = [state[name].clone() for name in self._calibration.scales] if state else []


@torch.no_grad()
def _move(
    weights: Sequence[Tensor], start: Sequence[Tensor], gradients: Sequence[Tensor], rates: Sequence[float]
) -> None:
    for layer, origin, gradient, rate in zip(weights, start, gradients, rates, strict=True):
        layer.copy_(origin - rate * gradient if rate else origin)


def _divergence(before: Sequence[Tensor], after: Sequence[Tensor]) -> float:
    """KL(before ‖ after), summed over the positions."""
    terms = (
        (one.exp() * (one - other)).where(one > -torch.inf, 0)
        for one, other in zip(before, after, strict=True)
    )
    return sum(each.sum().item() for each in terms)


def _norms(layers: Sequence[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(list(layers), 2, dtype=torch.float64)).cpu()
