import json
import re
import shutil

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import fedvox
from fedvox import FedvoxError
from fedvox.cli.main import app
from fedvox.privacy import gaussian
from fedvox.privacy.mechanism import release as mechanism
from fedvox.privacy.mechanism.clipping import Clipper
from fedvox.runs.checkpoint import load_checkpoint
from fedvox.runs.folder import RunFolder
from tests.builders import CENTRAL, small_manifest, tiny_recipe
from tests.command import fedvox as command
from tests.command import fedvox_json
from tests.running import Stop, public, stop_at

pytestmark = pytest.mark.slow

# The seed makes each verdict certain. With a secret key a sound run is refuted at most one time in twenty.
CLAIM = {"privacy.sigma": None, "privacy.epsilon": 1, "privacy.delta": 1e-6, "privacy.noise_seed": 1}


@pytest.fixture
def recipe(tmp_path):
    users = {"data.train": small_manifest(tmp_path / "users.jsonl", speakers=20), "data.dev": None}
    return tiny_recipe(tmp_path, **CLAIM, **users, **{"cohort": 16, "rounds": 2, "client.steps": 1})


def divide_noise_by_the_cohort(monkeypatch):
    add_noise = gaussian.add_noise
    monkeypatch.setattr(gaussian, "add_noise", lambda sum_, size, *rest: add_noise(sum_, size / 16, *rest))


def skip_clipping(monkeypatch):
    monkeypatch.setattr(Clipper, "factors", lambda self, norms: np.ones(len(norms)))


def reuse_noise(monkeypatch):
    add_noise = gaussian.add_noise
    monkeypatch.setattr(
        gaussian, "add_noise", lambda sum_, size, key, _, layer: add_noise(sum_, size, key, 0, layer)
    )


def test_the_sound_mechanism_passes_an_audit_that_could_have_refuted_it(recipe, tmp_path):
    result = fedvox.audit(recipe, out=tmp_path / "audit", canaries=400)
    assert result.epsilon_lower_bound <= result.epsilon <= 1 < result.highest_bound
    assert json.loads((tmp_path / "audit/audit.json").read_text()) == {"format": 1, **vars(result)}


@pytest.mark.parametrize("plant", [divide_noise_by_the_cohort, skip_clipping])
def test_a_planted_fault_is_refuted(recipe, tmp_path, monkeypatch, plant):
    plant(monkeypatch)
    result = fedvox.audit(recipe, out=tmp_path / "audit", canaries=400)
    assert result.refuted
    assert result.epsilon_lower_bound > 2 * result.epsilon


def test_a_refuted_claim_ends_the_command_with_its_own_status(recipe, tmp_path, monkeypatch):
    skip_clipping(monkeypatch)
    fedvox.audit(recipe, out=tmp_path / "audit", canaries=200)
    done = command("audit", recipe, "--out", tmp_path / "audit", "--canaries", 200)
    assert done.returncode == 3
    assert "REFUTED" in done.stdout


@pytest.mark.parametrize("faulty", [False, True])
def test_noise_reused_in_every_round_shows_in_the_releases(tmp_path, monkeypatch, faulty):
    """An audit cannot see this fault, because the reused noise adds up to more. Two releases show it."""
    releases, release = [], mechanism.Mechanism.release

    def watched(self, summed):
        mean = release(self, summed)
        releases.append(mean.clone())
        return mean

    monkeypatch.setattr(mechanism.Mechanism, "release", watched)
    if faulty:
        reuse_noise(monkeypatch)
    recipe = tiny_recipe(tmp_path, **{"data.dev": None, "privacy.noise_seed": 1})
    with pytest.raises(Stop):  # A resume must not start the noise again either.
        fedvox.train(recipe, out=tmp_path / "run", progress=stop_at(2))
    fedvox.train(recipe, out=tmp_path / "run")
    correlations = torch.corrcoef(torch.stack(releases))[~torch.eye(4, dtype=torch.bool)]
    assert correlations.min() > 0.99 if faulty else correlations.abs().max() < 0.05


def test_the_auditor_sees_the_noised_releases_and_nothing_before_them(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(gaussian, "add_noise", lambda values, *rest: values.fill_(16))
    fedvox.audit(recipe, out=tmp_path / "audit", canaries=20)
    assert load_checkpoint(RunFolder(tmp_path / "audit")).tensors["released"].unique().tolist() == [2]


def test_an_audit_resumes_to_the_same_verdict(recipe, tmp_path):
    secret = {"privacy.noise_seed": None, "evaluate_every": 1, "cohort": 4}
    whole, broken = tmp_path / "whole", tmp_path / "broken"

    def audit(out, progress=None):
        return fedvox.audit(recipe, secret, out=out, canaries=100, progress=progress)

    with pytest.raises(Stop):
        audit(whole, stop_at(0))
    shutil.copytree(whole, broken)
    with pytest.raises(Stop):
        audit(broken, stop_at(1))
    assert audit(broken) == audit(whole) == audit(whole)
    assert torch.equal(*(load_checkpoint(RunFolder(out)).tensors["released"] for out in (whole, broken)))


def test_the_command_gives_the_same_verdict_on_two_workers(recipe, tmp_path):
    alone = fedvox.audit(recipe, out=tmp_path / "one", canaries=100)
    assert fedvox_json("audit", recipe, "workers=2", "--canaries=100", "--out", tmp_path / "two") == vars(
        alone
    )
    released = (load_checkpoint(RunFolder(tmp_path / name)).tensors["released"] for name in ("one", "two"))
    torch.testing.assert_close(*released, rtol=0, atol=1e-7)


def test_an_audit_is_never_taken_for_a_training_run(recipe, tmp_path):
    audit, plain = tmp_path / "audit", tmp_path / "plain"
    fedvox.audit(recipe, {"cohort": 1}, out=audit, canaries=10)
    fedvox.train(recipe, {"cohort": 1}, out=plain)
    assert all(b"AUDIT" in public(audit)[name] for name in ("privacy.json", "model/README.md"))
    with pytest.raises(FedvoxError, match="holds an audit"):
        fedvox.train(recipe, {"cohort": 1}, out=audit)
    with pytest.raises(FedvoxError, match="holds a training run"):
        fedvox.audit(recipe, {"cohort": 1}, out=plain)
    with pytest.raises(FedvoxError, match="comes from an audit"):
        fedvox.train(recipe, {"init": audit}, out=tmp_path / "next")
    with pytest.raises(FedvoxError, match=r"canaries was 10 and is 20; .* cannot be extended"):
        fedvox.audit(recipe, {"cohort": 1, "rounds": 3}, out=audit, canaries=20)


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        (CENTRAL | {"privacy.epsilon": None}, {}, "nothing to audit"),
        ({"privacy.sampling": "fixed"}, {}, "privacy.sampling=poisson"),
        ({}, {"canaries": 0}, "canaries must be"),
        ({}, {"confidence": 95}, "confidence must be"),
    ],
)
def test_what_cannot_be_audited_is_refused_before_training(recipe, tmp_path, overrides, options, message):
    with pytest.raises(FedvoxError, match=message):
        fedvox.audit(recipe, overrides, out=tmp_path / "audit", **options)
    assert not (tmp_path / "audit").exists()


def test_noise_a_tenth_too_small_is_refuted_at_a_claim_that_canaries_cannot_test(
    recipe, tmp_path, monkeypatch
):
    def audit(name):
        arguments = [
            "audit",
            str(recipe),
            "privacy.epsilon=8",
            "--canaries=20",
            "--out",
            str(tmp_path / name),
        ]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    sound = audit("sound")
    highest = json.loads((tmp_path / "sound/audit.json").read_text())["highest_bound"]
    assert sound.exit_code == 0 and "inconclusive" in sound.stdout and "Not refuted" not in sound.stdout
    assert f"The largest epsilon that they could have shown is {highest:.3g}" in sound.stdout
    add_noise = gaussian.add_noise
    monkeypatch.setattr(gaussian, "add_noise", lambda sum_, size, *rest: add_noise(sum_, 0.9 * size, *rest))
    faulty = audit("faulty")
    assert faulty.exit_code == 3 and re.search(r"the noise is (8[89]|9[01])\.\d% of what", faulty.stdout)
