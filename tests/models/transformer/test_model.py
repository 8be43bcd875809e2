import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from fedvox.models.core import cpu_products
from fedvox.models.transformer import model as transformer
from fedvox.models.transformer.dropout import Dropout
from fedvox.models.transformer.model import Block, Transformer
from fedvox.models.transformer.packing import Packing
from fedvox.models.transformer.written_attention import _flash
from fedvox.speech.settings import ModelSettings

LENGTHS = [1, 7, 50, 52, 31, 400, 398]  # several attention groups, some with padding


def small(**changes):
    torch.manual_seed(0)
    settings = {
        "width": 16,
        "blocks": 2,
        "heads": 2,
        "mlp": 24,
        "dropout": 0,
        "layer_drop": 0,
        "position_shift": 0,
    }
    model = Transformer(ModelSettings(**settings | changes))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model


def run(model, clips, seed=0):
    logits, frames = model(torch.cat(clips), [len(clip) for clip in clips], np.random.default_rng(seed))
    return logits.split(frames)


def textbook(model, clip):
    """One utterance through PyTorch's own convolution and encoder layers, with the model's weights."""
    settings, width = model.settings, model.settings.width
    kernel = model.convolution.weight.view(2 * width, 7, 80).transpose(1, 2)
    scaled = clip * model.input["gain"] + model.input["bias"]
    hidden = functional.glu(
        functional.conv1d(scaled.T, kernel, model.convolution.bias, stride=3, padding=3).T
    )
    seconds = [0.03 * (t - (len(hidden) - 1) / 2) for t in range(len(hidden))]
    waves = [
        [(math.sin, math.cos)[c % 2](s * 30 * 10000 ** (-(c - c % 2) / width)) for c in range(width)]
        for s in seconds
    ]
    hidden = hidden + torch.tensor(waves)
    layer = torch.nn.TransformerEncoderLayer(
        width, settings.heads, settings.mlp, 0, norm_first=settings.norm == "pre"
    )
    for block in model.blocks:
        weights = {name: torch.zeros_like(each) for name, each in layer.named_parameters()} | {
            "self_attn.in_proj_weight": block.attention_qkv.weight,
            "self_attn.out_proj.weight": block.attention_out.weight,
            "linear1.weight": block.mlp_in.weight,
            "linear2.weight": block.mlp_out.weight,
            "norm1.weight": block.attention_norm.weight,
            "norm1.bias": block.attention_norm.bias,
            "norm2.weight": block.mlp_norm.weight,
            "norm2.bias": block.mlp_norm.bias,
        }
        hidden = torch.func.functional_call(layer, weights, hidden)
    return model.output(model.norm(hidden))


def test_the_papers_model_has_the_papers_size():
    with torch.device("meta"):
        sizes = [parameter.numel() for parameter in Transformer(ModelSettings()).parameters()]
    assert (sum(sizes), len(sizes)) == (255_800_864, 296)


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_a_packed_batch_has_the_outputs_and_gradients_of_the_textbook_model(norm):
    model = small(norm=norm)
    clips = [torch.randn(length, 80) for length in LENGTHS]
    ours, theirs = torch.cat(run(model, clips)), torch.cat([textbook(model, clip) for clip in clips])
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(ours) / len(ours)
    gradients = [
        torch.autograd.grad((each * direction).sum(), list(model.parameters())) for each in (ours, theirs)
    ]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("gradients", [True, False])
def test_an_utterances_output_does_not_depend_on_its_batch(gradients):
    model = small(dropout=0.3, layer_drop=0.3, position_shift=30).eval()
    clips = [torch.randn(length, 80) for length in LENGTHS]
    poisoned = [clips[2], torch.full((52, 80), torch.nan)]
    with torch.set_grad_enabled(gradients):
        for clip, batched in zip(clips, run(model, clips), strict=True):
            torch.testing.assert_close(run(model, [clip], seed=1)[0], batched, atol=1e-5, rtol=1e-5)
        torch.testing.assert_close(run(model, poisoned)[0], run(model, clips[2:3])[0], atol=1e-5, rtol=1e-5)


def test_the_written_out_gradient_is_right_under_dropout():
    torch.manual_seed(0)
    block = Block(ModelSettings(width=4, heads=2, mlp=6)).double()
    packing = Packing([2, 3, 5], 2, torch.device("cpu"))

    def forward(hidden, *weights):
        dropout = Dropout(0.3, np.random.default_rng(0))
        attention = transformer.written_attention(packing, hidden)
        return transformer.WrittenBlock.apply(torch.float64, hidden, attention, dropout, *weights)

    inputs = [torch.randn(10, 4, dtype=torch.float64, requires_grad=True), *block.parameters()]
    directions = [torch.randn_like(each) for each in inputs]
    probe = torch.randn(10, 4, dtype=torch.float64)
    gradients = torch.autograd.grad((forward(*inputs) * probe).sum(), inputs)
    for number, (gradient, direction) in enumerate(zip(gradients, directions, strict=True)):
        moved = [
            [each + sign * 1e-6 * direction if n == number else each for n, each in enumerate(inputs)]
            for sign in (1, -1)
        ]
        slope = ((forward(*moved[0]) - forward(*moved[1])) * probe).sum() / 2e-6
        assert (gradient * direction).sum().item() == pytest.approx(slope.item(), rel=1e-5)


def test_a_gpus_attention_calls_pytorchs_private_operators_as_they_are_declared():
    """Their signatures may change in any release, and meta tensors show that without a GPU."""
    qkv = torch.empty(10, 3 * 16, dtype=torch.bfloat16, device="meta")
    packing = Packing([2, 3, 5], 2, qkv.device)
    mixed, backward = _flash(packing, qkv, Dropout(0.3, None))
    assert (mixed.shape, backward(mixed).shape) == ((10, 16), qkv.shape)
    assert "layout" not in vars(packing)  # Its tables would be built and sent to the GPU for nothing.


def outputs_and_gradients(model, logits):
    direction = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0))
    trained = [each for each in model.parameters() if each.requires_grad]
    return [logits, *torch.autograd.grad((logits * direction).sum(), trained)]


def error(ours, theirs):
    return (ours - theirs).norm() / theirs.norm()


@pytest.mark.parametrize("lengths", [LENGTHS, [70, 82, 97]], ids=["long", "short"])
@pytest.mark.parametrize("norm", ["pre", "post"])  # The second has no written-out gradient.
def test_bfloat16_gives_the_textbook_models_outputs_and_gradients_up_to_rounding(norm, lengths):
    model, clips = small(norm=norm), [torch.randn(length, 80) for length in lengths]
    exact = outputs_and_gradients(model, torch.cat([textbook(model, clip) for clip in clips]))
    with torch.autocast("cpu", torch.bfloat16):
        logits = torch.cat(run(model, clips))
    for ours, theirs in zip(outputs_and_gradients(model, logits), exact, strict=True):
        assert ours.dtype == torch.float32 and error(ours, theirs) < 0.15
    assert 0 < error(logits, exact[0]) < 0.02


@pytest.mark.skipif(not cpu_products.HAS_BOTH_LIBRARIES, reason="needs a PyTorch with MKL and oneDNN")
@pytest.mark.parametrize("slow", [True, False])
def test_both_float32_libraries_give_the_textbook_models_outputs_and_gradients(monkeypatch, slow):
    for module in (cpu_products, transformer):
        monkeypatch.setattr(module, "MKL_IS_SLOW", slow)
    model, clips = small(width=128, mlp=160, blocks=1), [torch.randn(length, 80) for length in LENGTHS]
    exact = outputs_and_gradients(model, torch.cat([textbook(model, clip) for clip in clips]))
    with torch.profiler.profile() as profile:
        found = outputs_and_gradients(model, torch.cat(run(model, clips)))
    assert any("_linear_pointwise" in event.name for event in profile.events()) == slow
    assert max(map(error, found, exact)) < 1e-3


def product_shapes(model, lengths):
    """The operands' shapes in each bfloat16 product of a training step."""
    with torch.profiler.profile(record_shapes=True) as profile:
        with torch.autocast("cpu", torch.bfloat16):
            logits = torch.cat(run(model, [torch.randn(length, 80) for length in lengths]))
        logits.sum().backward()
    return [
        str(event.input_shapes)
        for event in profile.events()
        if event.name.rstrip("_").endswith("mm") and "c10::BFloat16" in event.input_dtypes
    ]


def test_batches_of_other_lengths_repeat_the_shapes_that_onednn_has_compiled():
    model = small(blocks=1)
    first, second = (product_shapes(model, lengths) for lengths in ([300, 400], [310, 395]))
    assert len(first) > 20 and first == second


def test_frozen_matrices_cost_no_product_and_change_no_other_gradient():
    model, clips = small(), [torch.randn(length, 80) for length in LENGTHS]
    names = [name for name, _ in model.named_parameters()]
    whole = dict(zip(names, outputs_and_gradients(model, torch.cat(run(model, clips)))[1:], strict=True))
    products = len(product_shapes(model, [50]))
    for frozen in (model.convolution, model.blocks[0].mlp_in, model.blocks[1].attention_out):
        frozen.weight.requires_grad_(False)
    found = outputs_and_gradients(model, torch.cat(run(model, clips)))[1:]
    expected = [whole[name] for name, each in model.named_parameters() if each.requires_grad]
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert len(product_shapes(model, [50])) == products - 3


def test_dropped_blocks_are_not_computed_and_drop_at_their_rate():
    model, ran = small(blocks=10, layer_drop=0.3), []
    for block in model.blocks:
        block.register_forward_hook(lambda *_: ran.append(1))
    for seed in range(60):
        run(model, [torch.randn(9, 80)], seed)
    assert len(ran) / 600 == pytest.approx(0.7, abs=0.06)
    ran.clear()
    run(model.eval(), [torch.randn(9, 80)])
    assert len(ran) == 10


def test_positions_shift_in_training_only():
    model, clips = small(position_shift=30), [torch.randn(30, 80)] * 2
    assert not torch.allclose(*run(model, clips), atol=1e-3)
    torch.testing.assert_close(*run(model.eval(), clips))


@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_dropout_masks_have_the_rate_and_are_unrelated(rate):
    dropout = Dropout(rate, np.random.default_rng(0))
    masks = torch.stack([dropout(torch.ones(500)) for _ in range(2000)])
    assert masks.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert ((masks == 0).float().mean(0) - rate).abs().max() < 0.05
    assert (torch.corrcoef(masks.T) - torch.eye(500)).abs().max() < 0.13


def test_a_mask_does_not_depend_on_the_sizes_drawn_before():
    before = Dropout(0.123, np.random.default_rng(5))(torch.ones(100))
    Dropout(0.123, np.random.default_rng(6))(torch.ones(1_000_000))
    assert torch.equal(Dropout(0.123, np.random.default_rng(5))(torch.ones(100)), before)
