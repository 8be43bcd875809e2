import pytest
import torch
from torch.nn import functional

from fedvox.models.core.cpu_products import HAS_BOTH_LIBRARIES
from fedvox.models.huggingface import long_attention
from fedvox.models.huggingface.faster_layers import FasterLayers


@pytest.mark.parametrize("frozen", [True, False])
def test_a_large_layer_gives_pytorchs_output_and_gradients(frozen):
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(256, 320), torch.randn(2, 256, 50, requires_grad=True)
    layer.weight.requires_grad_(not frozen)
    wanted = [inputs, *(each for each in layer.parameters() if each.requires_grad)]
    expected = layer(inputs.mT)  # not contiguous
    with FasterLayers():
        found = layer(inputs.mT)
    assert ("FrozenLinear" in found.grad_fn.name()) == (frozen and torch.backends.mkl.is_available())
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(each.square().mean(), wanted) for each in (found, expected)]
    torch.testing.assert_close(*gradients)


def test_a_frozen_weight_is_rounded_once_and_again_when_it_changes():
    torch.manual_seed(0)
    layer, inputs, faster = torch.nn.Linear(8, 6).requires_grad_(False), torch.randn(3, 8), FasterLayers()

    def roundings():
        with torch.autocast("cpu", torch.bfloat16):
            with torch.profiler.profile(record_shapes=True) as profile, faster:
                found = layer(inputs)
            assert found.equal(layer(inputs))
        return sum(e.name == "aten::_to_copy" and e.input_shapes[0] == [6, 8] for e in profile.events())

    assert [roundings(), roundings()] == [1, 0]
    layer.load_state_dict(torch.nn.Linear(8, 6).state_dict())
    assert [roundings(), roundings()] == [1, 0]


@pytest.fixture
def on_amd(monkeypatch):
    if not (HAS_BOTH_LIBRARIES and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        pytest.skip("needs oneDNN's bfloat16")
    monkeypatch.setattr(long_attention, "MKL_IS_SLOW", True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
@pytest.mark.parametrize(
    ("options", "in_blocks"),
    [
        ({}, True),
        ({"scale": 0.2, "attn_mask": None, "dropout_p": 0.0, "is_causal": False}, True),
        ({"is_causal": True}, False),
        ({"attn_mask": torch.arange(1030)[None] % 2 == 0}, False),
    ],
)
def test_long_attention_gives_pytorchs_output_and_gradient(on_amd, options, in_blocks, dtype, tolerance):
    torch.manual_seed(0)
    tensors = torch.randn(3, 2, 1030, 2, 8).transpose(2, 3).to(dtype).requires_grad_()
    expected = functional.scaled_dot_product_attention(*tensors.double(), **options)
    with torch.profiler.profile() as profile, FasterLayers():
        found = functional.scaled_dot_product_attention(*tensors, **options)
    assert any("scaled_dot_product" in event.name for event in profile.events()) != in_blocks
    assert found.dtype == dtype and (found - expected).norm() < tolerance * expected.norm()
    direction = torch.randn(expected.shape)
    ours, exact = (
        torch.autograd.grad((output * direction).sum(), tensors)[0] for output in (found, expected)
    )
    assert all(
        (one - other).norm() < tolerance * other.norm() for one, other in zip(ours, exact, strict=True)
    )


@pytest.mark.parametrize(
    ("level", "fused"), [(-100, False), (-12, True), (24, True), (45, False), (100, False)]
)
def test_scores_that_a_sigmoid_would_distort_go_through_the_softmax(on_amd, level, fused):
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1, 1, 1000, 4).mul(2).round().div(2).bfloat16()  # Scores are exact.
    query[..., 0], key[..., 0], key[..., 1:] = level, 1, key[..., 1:].sign() * 0.5
    query[..., 1:] = query[..., 1:].round()
    expected = (query.double() @ key.double().mT).softmax(-1) @ value.double()
    with torch.profiler.profile() as profile:
        found = long_attention.attend_in_blocks(query, key, value, 1)
    assert any("softmax" in event.name for event in profile.events()) != fused
    assert (found - expected).norm() < 0.02 * expected.norm()
