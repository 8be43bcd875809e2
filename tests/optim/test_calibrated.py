"""A softmax classifier's Fisher information has a closed form, which is the reference here."""

import math

import pytest
import torch

from fedvox.optim.calibrated import CalibratedOptimizer, calibrate, noise_limited_rate

CLASSES, GAIN = 40, 30


class Classifier:
    """Its logits are fixed ones plus `weak` plus GAIN times `strong`. `unused` has no effect."""

    def __init__(self):
        self.fixed = torch.randn(300, CLASSES, generator=torch.Generator().manual_seed(0))
        self.layers = {
            name: torch.zeros(CLASSES, requires_grad=True) for name in ("weak", "strong", "unused")
        }
        self.weights = list(self.layers.values())

    def log_probabilities(self):
        return (self.fixed + self.layers["weak"] + GAIN * self.layers["strong"]).log_softmax(1)

    def sampled_gradients(self, count, seed):
        generator = torch.Generator().manual_seed(seed)
        for _ in range(count):
            outputs = self.log_probabilities()
            drawn = torch.multinomial(outputs.exp(), 1, generator=generator)
            gradient = torch.autograd.grad(
                outputs.gather(1, drawn).sum(), self.weights, materialize_grads=True
            )
            yield gradient, self.distribution().entropy().sum().item()

    def outputs(self):
        return [self.log_probabilities().detach()]

    def distribution(self):
        return torch.distributions.Categorical(logits=self.outputs()[0])

    def change_from(self, before):
        return (
            torch.distributions.kl_divergence(before, self.distribution()).sum() / before.entropy().sum()
        ).item()


def optimizer(model, rate, bound):
    return CalibratedOptimizer(
        calibrate(model.layers, model), model, rate, bound, lambda: 0.01, lambda _: None
    )


def test_a_scale_is_the_inverse_root_of_the_mean_fisher_information_and_no_weight_moves():
    model = Classifier()
    scales, outputs = calibrate(model.layers, model).scales, model.distribution()
    information = (outputs.probs * (1 - outputs.probs)).sum() / CLASSES / outputs.entropy().sum()
    assert scales["weak"] == pytest.approx(information.item() ** -0.5, rel=0.08)
    assert scales["strong"] == pytest.approx(scales["weak"] / GAIN) and scales["unused"] == 0
    assert not any(each.any() for each in model.weights)


def test_the_noise_of_a_whole_run_changes_the_outputs_by_its_cost():
    rounds, deviation, changes = 8, 1e-3, []
    torch.manual_seed(0)
    for _ in range(10):
        model = Classifier()
        before, rate = model.distribution(), noise_limited_rate(1e-5, deviation, 2 * CLASSES, rounds)
        stepper = optimizer(model, rate, bound=1)
        for number in range(rounds):
            stepper.step(model.weights, list(0.01 * deviation * torch.randn(3, CLASSES)), number)
        changes.append(model.change_from(before))
    assert sum(changes) / len(changes) == pytest.approx(1e-5, rel=0.25)


def test_louder_noise_is_given_less_of_the_model():
    def cost(deviation):
        return noise_limited_rate(0.05, deviation, 1000, 10) ** 2 * 10 * 1000 * deviation**2 / 2

    assert 0.05 > cost(0.001) > 0.049 and cost(0.3) < cost(0.03) / 10
    assert noise_limited_rate(0.05, 0, 1000, 10) == math.inf


@pytest.mark.parametrize("length", [1, 1e3, 1e12])
def test_a_strong_signal_changes_the_outputs_by_the_bound_at_most(length):
    model, direction = Classifier(), torch.randn(CLASSES, generator=torch.Generator().manual_seed(1))
    before = model.distribution()
    optimizer(model, 1, bound=0.02).step(model.weights, [length * direction] * 3, 0)
    assert model.change_from(before) <= 0.02
    assert model.change_from(before) > 0.005 or length == 1e12  # A step beyond repair is left out.


def test_a_mean_that_is_not_finite_moves_nothing():
    model = Classifier()
    optimizer(model, 1, bound=0.02).step(model.weights, [torch.full((CLASSES,), math.nan)] * 3, 0)
    assert not any(each.any() for each in model.weights)


def test_the_steps_are_nesterovs_also_after_a_resume():
    model, means = Classifier(), torch.randn(4, 3, CLASSES, generator=torch.Generator().manual_seed(2))
    scale, reference = calibrate(model.layers, model).scales["weak"], torch.zeros(CLASSES)
    sgd = torch.optim.SGD([reference], lr=0.5 * 1e-3 * scale, momentum=0.5, nesterov=True)
    steppers, state = [optimizer(model, 1e-3, bound=1) for _ in means], {}
    for stepper, mean in zip(steppers, means, strict=True):
        stepper.load_state_dict(state)
        stepper.step(model.weights, list(0.01 * mean), 0)
        state, reference.grad = stepper.state_dict(), mean[0].clone()
        sgd.step()
    torch.testing.assert_close(model.layers["weak"].detach(), reference, atol=1e-8, rtol=1e-4)
