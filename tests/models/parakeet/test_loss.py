"""The lattice, the loss and the next token's distribution, against transformers and against enumeration."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.loss.loss_tdt import tdt_loss as their_loss

from fedvox.models.parakeet.lattice import Joint, lattice_arcs
from fedvox.models.parakeet.loss import tdt_loss
from fedvox.models.parakeet.next_token import next_token_log_probabilities

BLANK, CHANNELS = 6, 8


def random_clips(durations, shapes, sharpness=1.0, blank=BLANK):
    torch.manual_seed(0)
    weight, bias = torch.randn(blank + 1 + len(durations), CHANNELS), torch.randn(blank + 1 + len(durations))
    joint = Joint(torch.relu, (sharpness * weight).requires_grad_(), bias.requires_grad_(), blank, durations)
    frames = [torch.randn(count, CHANNELS, requires_grad=True) for count, _ in shapes]
    predictions = [torch.randn(count + 1, CHANNELS, requires_grad=True) for _, count in shapes]
    return joint, frames, predictions, [torch.randint(blank, (count,)).tolist() for _, count in shapes]


def whole_logits(joint, frames, predictions):
    return functional.linear((frames[:, None] + predictions).relu(), joint.weight, joint.bias)


@pytest.mark.parametrize("durations", [[0, 1, 2, 3, 4], [0, 1, 3]])
@pytest.mark.parametrize("sharpness", [0.5, 5])
def test_the_loss_and_its_gradient_are_those_of_transformers(durations, sharpness):
    shapes = [(40, 9), (7, 3), (3, 0), (1, 0), (2, 6), (1, 1)]
    joint, frames, predictions, targets = random_clips(durations, shapes, sharpness)
    ours = torch.stack(
        [tdt_loss(arcs, durations) for arcs in lattice_arcs(joint, frames, predictions, targets)]
    )
    theirs = []
    for clip, predicted, target in zip(frames, predictions, targets, strict=True):
        logits = whole_logits(joint, clip, predicted)[None].split(BLANK + 1, 3)
        labels, sizes = torch.tensor([target], dtype=torch.int64), torch.tensor([[len(clip)], [len(target)]])
        theirs.append(their_loss(*logits, labels, *sizes, BLANK, durations, reduction="sum"))
    torch.testing.assert_close(ours, torch.stack(theirs), rtol=1e-5, atol=1e-4)
    leaves = [joint.weight, joint.bias, *frames, *predictions]
    gradient, expected = (torch.autograd.grad(total, leaves) for total in (ours.sum(), sum(theirs)))
    torch.testing.assert_close(gradient, expected, rtol=1e-3, atol=1e-3)


def test_without_the_duration_0_the_gradient_is_the_slope_of_the_loss():
    """That of transformers is then not a number, because some cells cannot be reached."""
    torch.manual_seed(0)
    arcs = -torch.rand(6, 3, 4, dtype=torch.float64).requires_grad_()
    assert tdt_loss(arcs, [1, 2]) != 0 and torch.autograd.gradcheck(lambda arcs: tdt_loss(arcs, [1, 2]), arcs)


def test_a_clip_without_a_path_counts_as_zero_and_a_broken_one_is_not_hidden():
    joint, frames, predictions, targets = random_clips([1, 2], [(2, 5), (4, 1)])
    impossible, possible = lattice_arcs(joint, frames, predictions, targets)
    loss = tdt_loss(impossible, joint.durations)
    assert loss == 0 and not torch.autograd.grad(loss, joint.bias, retain_graph=True)[0].any()
    loss = tdt_loss(possible * torch.nan, joint.durations)
    assert loss.isnan() and torch.autograd.grad(loss, joint.bias)[0].isnan().any()


def test_no_tensor_has_the_whole_vocabulary_for_every_cell():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    joint, frames, predictions, targets = random_clips([0, 1, 2], [(150, 40)], blank=500)
    with Largest() as largest:
        tdt_loss(lattice_arcs(joint, frames, predictions, targets)[0], joint.durations).backward()
    assert joint.weight.grad.any() and 0 < largest.size < 150 * 40 * 500 / 20


def test_the_next_tokens_distribution_is_the_sum_over_every_way_to_reach_it():
    joint, (frames,), (predictions,), (target,) = random_clips([0, 1, 2], [(5, 2)], 0.5)
    logits = whole_logits(joint, frames, predictions).detach().split(BLANK + 1, 2)
    tokens, durations = (part.softmax(2).numpy() for part in logits)
    expected = np.zeros((3, BLANK + 1))

    def follow(frame, written, chance):
        if frame >= len(frames):
            expected[written, BLANK] += chance
            return
        expected[written, :BLANK] += chance * tokens[frame, written, :BLANK]
        for duration, share in enumerate(chance * durations[frame, written]):
            follow(frame + max(1, duration), written, share * tokens[frame, written, BLANK])
            if written < len(target):
                follow(frame + duration, written + 1, share * tokens[frame, written, target[written]])

    follow(0, 0, 1.0)
    (arcs,) = lattice_arcs(joint, [frames], [predictions], [target])
    ours = next_token_log_probabilities(joint, frames, predictions, arcs)
    np.testing.assert_allclose(ours.detach().exp(), expected / expected.sum(1, keepdims=True), atol=1e-5)

    def at(bias):
        moved = Joint(torch.relu, joint.weight, bias, BLANK, joint.durations)
        (arcs,) = lattice_arcs(moved, [frames], [predictions], [target])
        return next_token_log_probabilities(moved, frames, predictions, arcs)

    step, mix = 0.01 * torch.randn_like(joint.bias), torch.randn_like(ours)
    (gradient,) = torch.autograd.grad(ours, joint.bias, mix)
    change = (at(joint.bias + step) - at(joint.bias - step)).mul(mix).sum() / 2
    torch.testing.assert_close(gradient @ step, change, rtol=0.01, atol=0)
