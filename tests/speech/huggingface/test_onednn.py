import pytest
import torch

from fedvox.speech.huggingface.onednn import OneDnnLinear


@pytest.mark.parametrize("frozen", [True, False])
def test_a_large_layer_gives_pytorchs_output_and_gradients(frozen):
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(256, 320), torch.randn(2, 256, 50, requires_grad=True)
    layer.weight.requires_grad_(not frozen)
    wanted = [inputs, *(each for each in layer.parameters() if each.requires_grad)]
    expected = layer(inputs.mT)  # not contiguous
    with OneDnnLinear():
        found = layer(inputs.mT)
    assert ("FrozenLinear" in found.grad_fn.name()) == (frozen and torch.backends.mkl.is_available())
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(each.square().mean(), wanted) for each in (found, expected)]
    torch.testing.assert_close(*gradients)
