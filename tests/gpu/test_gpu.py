"""What `make gpu` tests. It needs no download and no corpus."""

import pytest
import torch

import fedvox
from fedvox.federated.weights import keyed_rng
from fedvox.models.core.hardware import computing_in
from fedvox.models.transformer.dropout import Dropout
from fedvox.models.transformer.packing import Packing
from fedvox.models.transformer.written_attention import written_attention
from fedvox.privacy.gaussian import add_noise
from fedvox.privacy.key import Key
from tests.builders import CENTRAL, read_rows, tiny_recipe, write_rows
from tests.federated.test_client import speech_delta
from tests.running import started, train_until, weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_two = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")

GPU = "cuda"
# A GPU draws other dropout masks, and SGD does not magnify rounding as LAMB does.
ALIKE = {"model.dropout": 0, "privacy.noise_seed": 1, "server.optimizer": "sgd", "server.lr": 1, "rounds": 2}


def test_a_gpu_gives_the_cpus_delta_up_to_bfloat16():
    on_cpu, on_gpu = speech_delta("cpu", dropout=0), speech_delta(GPU, dropout=0)
    assert on_gpu.dtype == torch.float32
    assert (on_gpu.cpu() - on_cpu).norm() < 0.1 * on_cpu.norm()


def test_a_gpu_draws_the_cpus_noise():
    on_cpu, on_gpu = torch.zeros(100_001), torch.zeros(100_001, device=GPU)
    for values in (on_cpu, on_gpu):
        add_noise(values, 1, Key.from_seed(0), 0, 0)
    torch.testing.assert_close(on_gpu.cpu(), on_cpu)


@pytest.mark.parametrize(("norm", "kernel"), [("pre", "_flash_attention"), ("post", "_efficient_attention")])
def test_a_step_uses_fused_attention_and_not_cudnns(norm, kernel):
    with torch.profiler.profile() as profile:
        speech_delta(GPU, norm=norm)
    kinds = " ".join(event.name for event in profile.events() if "attention" in event.name)
    assert f"{kernel}_backward" in kinds and "cudnn" not in kinds


def test_flash_attentions_gradient_drops_what_its_result_dropped():
    """The result is linear in the values, so <probe, result> = <gradient, values> under the same mask."""
    torch.manual_seed(0)
    packing, qkv = (
        Packing([5, 70, 333], 4, torch.device(GPU)),
        torch.randn(408, 3 * 768, device=GPU).bfloat16(),
    )
    with computing_in("bfloat16", qkv.device):
        attention = written_attention(packing, qkv[:, :768])
    (mixed, backward), (other, _) = (attention(qkv, Dropout(0.3, None)) for _ in range(2))
    through_gradient = (backward(mixed).float() * qkv)[:, -768:].sum().item()
    assert through_gradient == pytest.approx(mixed.float().square().sum().item(), rel=0.01)
    assert through_gradient > 1.1 * (mixed.float() * other).sum().item()


@pytest.mark.parametrize("seed_model", [None, "ctc", "whisper", "parakeet"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.02), ("bfloat16", 0.3)])
def test_a_resumed_run_moves_the_model_as_the_cpu_does(tmp_path, seed_model, precision, tolerance):
    settings = ALIKE | {"evaluate_every": 1, "privacy.sigma": 1e-5}  # so that the deltas outweigh the noise
    if seed_model:
        pytest.importorskip("transformers")
        from tests.pretrained import SEED_SHAPE, SEEDS

        settings |= SEED_SHAPE | {"init": SEEDS[seed_model](tmp_path / "seed"), "client.batch_seconds": 6}
        settings["model.train"] = "biases,norms"
    recipe, changes = tiny_recipe(tmp_path, **settings), {"device": GPU, "precision": precision}
    train_until(1, recipe, changes, out=tmp_path / "gpu")
    runs = {"gpu": changes, "cpu": {}, "start": {"server.lr": 1e-12}}
    on_gpu, on_cpu, start = (weights(fedvox.train(recipe, runs[n], out=tmp_path / n).path) for n in runs)
    assert (on_gpu - on_cpu).norm() < tolerance * (on_cpu - start).norm()


@needs_two
def test_two_gpus_give_the_model_of_one(tmp_path):
    recipe = tiny_recipe(tmp_path, **ALIKE, device=GPU)
    one, two = (fedvox.train(recipe, {"workers": n}, out=tmp_path / str(n)) for n in (1, 2))
    torch.testing.assert_close(weights(two.path), weights(one.path), rtol=0, atol=1e-5)


@needs_two
def test_a_run_ends_with_the_error_of_its_second_gpu(tmp_path):
    recipe = tiny_recipe(tmp_path, **CENTRAL, **{"workers": 2, "client.batch_seconds": 0.01}, device=GPU)
    (tmp_path / "broken.wav").write_bytes(b"not audio")
    rows = read_rows(tmp_path / "train.jsonl")
    rows[keyed_rng(0, "epoch", 0).permutation(len(rows))[1]]["audio_filepath"] = "broken.wav"
    write_rows(tmp_path / "train.jsonl", rows)
    with started("train", recipe, "--out", tmp_path / "run") as process:
        said = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "broken.wav" in said
