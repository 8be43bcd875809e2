"""What each lever gives at a fixed epsilon, and WER against epsilon. docs/results.md discusses the results.

    python studies/levers.py SPEECH_COMMANDS --out runs/levers [PATTERN...]

A lever is one run, scored on dev. The runs of one model share a noise seed, so they are not secure.
A final recipe is three runs with secret keys (one at epsilon 1 and 4), each scored on test once.
The same command again resumes.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from public_corpus import prepare_public
from result_table import fill_table
from torch import Tensor

import fedvox
from fedvox.manifest.index import Manifest
from fedvox.optim.rules import slot, trust_ratio
from fedvox.optim.settings import ServerSettings

Changes = dict[str, Any]
Condition = tuple[str, str, Changes]  # a name, a recipe, and changes to it

PRETRAINED_START: Changes = {
    "privacy.epsilon": 2,
    "privacy.noise_seed": 0,
    "rounds": 40,
    "cohort": 700,
    "server.lr": 0.03,
    "server.average": 0,
    "privacy.clip": 0.01,
    "privacy.quantile": None,
}
PRETRAINED_LEVERS: dict[str, Changes] = {
    "start": {},
    "average": {"server.average": 0.8},
    "larger-clip": {"privacy.clip": 0.1},
    "adaptive-clip": {"privacy.quantile": 0.8, "privacy.clip": 1, "privacy.quantile_rate": 0.5},
    "small-cohort": {"cohort": 175, "rounds": 160, "server.lr": 0.015},
    "letters": {"model.vocabulary": None, "model.alphabet": "abcdefghilnoprstuwy"},
    "two-steps": {"client.steps": 2, "client.lr": 0.1, "privacy.clip": 0.002},
}
SMALL_START: Changes = {
    "privacy.noise_seed": 0,
    "privacy.clipping": "global",
    "server.average": 0,
    "evaluate_every": 40,
    "cohort": 100,
    "rounds": 40,
    "server.schedule": "exponential",
    "server.decay_start": 20,
    "server.decay_period": 8,
}
SMALL_LEVERS: dict[str, Changes] = {
    "start": {},
    "average": {"server.average": 0.8, "server.schedule": "constant"},
    "dim": {"privacy.clipping": "dim"},
    "public-budgets": {"privacy.clipping": "uniform"},
    "denoised-lamb": {"server.optimizer": "__main__:denoised_lamb"},
    "fewer-parameters": {"model.train": ["convolution.*", "norms", "top:1"]},
    "short-seed": {},
    "more-work": {"cohort": 200, "rounds": 80, "server.decay_start": 40, "server.decay_period": 15},
}
NOISELESS: Changes = {"privacy.sigma": 0}  # Clipping helps even without noise.

noise_variance = 0.0  # of each coordinate of the noised mean, in the run at hand


def denoised_lamb(
    weights: Tensor,
    gradient: Tensor,
    state: dict[str, Tensor],
    step: int,
    rate: float,
    settings: ServerSettings,
) -> Tensor:
    """LAMB with the noise's variance taken out of the second moment, down to a tenth of that variance."""
    first = slot(state, "first", weights).lerp_(gradient, 1 - settings.beta1)
    second = slot(state, "second", weights).lerp_(gradient.square(), 1 - settings.beta2)
    signal = second / (1 - settings.beta2 ** (step + 1)) - noise_variance
    direction = first / signal.clamp(min=noise_variance / 10).sqrt()
    trust = trust_ratio(weights, direction)
    weights.sub_(direction * trust, alpha=rate)
    return trust


def conditions() -> Iterator[Condition]:
    for name, changes in PRETRAINED_LEVERS.items():
        yield f"pretrained-{name}", "words-pretrained", PRETRAINED_START | changes
    for name, changes in SMALL_LEVERS.items():
        yield f"small-{name}", "words-private", SMALL_START | changes
    for percent in (2, 5, 10, 30):
        yield f"speakers-{percent}", "words-pretrained", {"share": percent}
    for seed in range(3):
        for epsilon in (8, 2) if seed else (8, 2, 1, 4):
            yield (
                f"final-pretrained-{epsilon}-{seed}",
                "words-pretrained",
                {"privacy.epsilon": epsilon, "seed": seed},
            )
        yield f"final-pretrained-none-{seed}", "words-pretrained", NOISELESS | {"seed": seed}
        yield f"final-small-8-{seed}", "words-private", {"seed": seed}


def public_budgets(seed: Path, out: Path) -> dict[str, float]:
    """Each layer's squared delta norm, in one round without noise on the seed's own synthetic speakers."""
    changes = {"init": seed, "data.train": "synthetic:seed", "rounds": 1, "privacy": None, "workers": 1}
    run = fedvox.train("words-private", changes, out=out)
    diagnostics = json.loads((run.path / "private/diagnostics.json").read_text())
    norms = diagnostics["rounds"][0]["layers"]["delta_norm"]
    return {layer: norm**2 for layer, norm in zip(diagnostics["layers"], norms, strict=True)}


def measure(name: str, recipe: str, changes: Changes, out: Path) -> dict[str, Any]:
    global noise_variance
    manifests = out / "manifests"
    changes = changes | {
        "data.train": manifests / "train.jsonl",
        "data.dev": manifests / "dev.jsonl",
        "workers": 1,
    }
    if recipe == "words-private":
        seed = "demo-seed" if name == "small-short-seed" else "words-seed"
        changes["init"] = out / seed
        if not (out / seed / "model").exists():
            fedvox.train(seed, {"workers": 1}, out=out / seed)
    if percent := changes.pop("share", None):
        part = fedvox.split(changes["data.train"], out / "parts", parts={name: percent}).splits[name]
        changes |= {"data.train": part.path, "cohort": part.speakers // 2}
    if name == "small-public-budgets":
        changes["privacy.layer_weights"] = public_budgets(changes["init"], out / "budgets")
    if name == "small-denoised-lamb":
        start = json.loads((out / "small-start/privacy.json").read_text())
        noise_variance = (start["sigma"] * start["clip"]) ** 2
    changes["privacy.population"] = len(Manifest(changes["data.train"]).speakers)  # The corpus publishes it.
    run = fedvox.train(recipe, changes, out=out / name)
    test = fedvox.evaluate(run.path, manifests / "test.jsonl", cache=True).wer if "final" in name else None
    return {
        "name": name,
        "speakers": run.privacy["population"],
        "sigma": round(run.privacy["sigma"], 5),
        "parameters": run.privacy["parameters"],
        "epsilon": run.epsilon and round(run.epsilon, 4),
        "dev_wer": run.wer and round(run.wer, 2),
        "test_wer": test and round(test, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="The runs to make, by name.")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_intermixed_args()
    out = arguments.out.absolute()
    if not (out / "manifests").exists():
        prepare_public(arguments.corpus, out=out / "manifests")
    runs = {name: (recipe, changes) for name, recipe, changes in conditions()}
    fill_table(out / "levers.csv", runs, arguments.patterns, lambda name: measure(name, *runs[name], out))


if __name__ == "__main__":
    main()
