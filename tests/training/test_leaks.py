"""Outside `private/`, a user may matter only through the noised sum."""

import base64

import pytest
import torch

import fedvox
from fedvox.privacy import gaussian
from tests.builders import read_rows, small_manifest, tiny_recipe, write_rows
from tests.running import contents, public, weights


@pytest.fixture
def sums_withheld(monkeypatch):
    """Everything runs as usual, but each release is its noise alone."""
    add_noise = gaussian.add_noise
    monkeypatch.setattr(gaussian, "add_noise", lambda values, *rest: add_noise(values.zero_(), *rest))


def test_without_the_noised_sum_no_public_byte_depends_on_the_users(tmp_path, sums_withheld):
    recipe = tiny_recipe(tmp_path, **{"privacy.population": 12, "privacy.noise_seed": 1})
    rows = read_rows(tmp_path / "train.jsonl")
    (tmp_path / "broken.wav").write_bytes(b"not audio")
    odd = [rows[0] | {"speaker": "zoë", "text": "42 ж"}, rows[1] | {"speaker": "long", "duration": 31}]
    odd += [rows[2] | {"speaker": f"mute-{n}", "audio_filepath": "broken.wav"} for n in range(3)]
    populations = {
        "all": rows,
        "one removed": rows[3:],
        "odd ones added": rows + odd,
        "others": read_rows(small_manifest(tmp_path / "others.jsonl", speakers=7, first=20)),
    }
    published, diagnostics = [], set()
    for name, population in populations.items():
        write_rows(tmp_path / "train.jsonl", population)
        out = tmp_path / "run"  # the same for each, since a report may show it
        fedvox.train(recipe, out=out)
        published.append(public(out))
        diagnostics.add(contents(out)["private/diagnostics.json"])
        out.rename(tmp_path / name)
    assert len(diagnostics) >= 3
    assert {"metrics.jsonl", "privacy.json", "model/model.safetensors"} <= published[0].keys()
    for other in published[1:]:
        assert other == published[0]


def test_no_public_file_holds_the_key_or_a_speaker(tmp_path):
    run = fedvox.train(tiny_recipe(tmp_path), out=tmp_path / "run")
    key = (run.path / "private/key").read_bytes()
    secrets = [key, key.hex().encode(), base64.b64encode(key), b"users-"]
    assert b"users-" in (run.path / "private/speakers.json").read_bytes()
    for name, content in public(run.path).items():
        assert not [secret for secret in secrets if secret in content], name
    assert {key for row in run.metrics for key in row} == {
        "format",
        "round",
        "wer",
        "cer",
        "normaliser",
        "epsilon",
    }


def test_the_noise_does_not_come_from_the_recipe(tmp_path):
    recipe = tiny_recipe(tmp_path, rounds=1, cohort=12)  # Everyone is drawn, so only the noise can differ.
    first, second = (weights(fedvox.train(recipe, out=tmp_path / name).path) for name in "ab")
    assert not torch.allclose(first, second, atol=1e-4)
