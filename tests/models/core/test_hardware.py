import pytest
import torch

import fedvox
from fedvox.models.core import hardware
from fedvox.models.families import FAMILIES
from fedvox.recipe.loading import load_recipe
from fedvox.training.setup.machine import precision_of
from tests.builders import tiny_recipe
from tests.running import train_until, weights


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_computing_on_a_gpu_turns_off_cudnns_attention():
    torch.backends.cuda.enable_cudnn_sdp(True)
    with hardware.computing_in("float32", torch.device("cuda")):
        assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    ("width", "has_it", "chosen"), [(128, True, "bfloat16"), (64, True, "float32"), (128, False, "float32")]
)
def test_auto_trains_a_wide_transformer_in_bfloat16(tmp_path, monkeypatch, width, has_it, chosen):
    monkeypatch.setattr(hardware, "has_bfloat16", lambda device: has_it)
    recipe = load_recipe(tiny_recipe(tmp_path), {"precision": "auto", "model.width": width})
    assert precision_of(recipe, FAMILIES["transformer"]) == chosen


@pytest.mark.parametrize(
    ("instructions", "onednn", "arm_library", "chosen"),
    [
        ("bf16", False, False, "float32"),  # Apple silicon
        ("bf16", True, False, "float32"),
        ("bf16", True, True, "bfloat16"),  # Graviton
        ("amx_bf16", True, False, "bfloat16"),
        ("amx_bf16", False, False, "float32"),
        ("avx2", True, False, "float32"),
    ],
)
def test_auto_needs_both_the_instructions_and_a_library_that_uses_them(
    monkeypatch, instructions, onednn, arm_library, chosen
):
    monkeypatch.setattr(hardware, "cpu_capabilities", lambda: {instructions: True})
    monkeypatch.setattr("torch._C._has_mkldnn", onednn)
    monkeypatch.setattr("torch._C._has_mkldnn_acl", arm_library)
    assert hardware.choose_precision("auto", torch.device("cpu"), True) == chosen


def test_a_run_in_bfloat16_resumes_exactly(tmp_path):
    recipe = tiny_recipe(tmp_path, **{"precision": "bfloat16", "privacy.noise_seed": 1, "data.dev": None})
    train_until(2, recipe, out=tmp_path / "parts")
    parts, whole = (fedvox.train(recipe, out=tmp_path / name) for name in ("parts", "whole"))
    assert weights(parts.path).equal(weights(whole.path))
