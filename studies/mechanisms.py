"""What noise at the nodes and correlated noise do to the WER at epsilon 8. docs/results.md has the results.

    python studies/mechanisms.py SPEECH_COMMANDS --out runs/mechanisms [PATTERN...]

Each condition is three runs with secret keys, each scored on test once. The same command again resumes.
"""

import argparse
from pathlib import Path
from typing import Any

from public_corpus import prepare_public
from result_table import fill_table

import fedvox
from fedvox.manifest.index import Manifest

AT_NODES = {"privacy.noise_at": "nodes", "privacy.nodes": 3, "privacy.colluders": 1}
# By name: the recipe, and the changes to it.
CONDITIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "words-pretrained-nodes": ("words-pretrained", AT_NODES),
    "words-independent": ("words-private", {}),
    "words-bands": ("words-banded", {}),
}
RUNS = {f"{name}-{seed}": (*each, seed) for name, each in CONDITIONS.items() for seed in range(3)}


def measure(name: str, out: Path) -> dict[str, Any]:
    recipe, changes, seed = RUNS[name]
    train, dev, test = (out / "words" / f"{part}.jsonl" for part in ("train", "dev", "test"))
    changes = changes | {"data.train": train, "data.dev": dev, "seed": seed, "workers": 1}
    changes["privacy.population"] = len(Manifest(train).speakers)  # The corpus publishes it.
    if recipe in ("words-private", "words-banded"):
        changes["init"] = out / "words-seed"
        if not (out / "words-seed/model").exists():
            fedvox.train("words-seed", {"workers": 1}, out=out / "words-seed")
    run = fedvox.train(recipe, changes, out=out / name)
    score = fedvox.evaluate(run.path, test, cache=True, normaliser="basic")
    figures = {
        key: run.privacy.get(key)
        for key in ("bands", "noise_multiplier", "epsilon", "epsilon_without_sampling")
    }
    figures |= {"dev_wer": run.wer, "test_wer": score.wer}
    return {"name": name} | {key: value and round(value, 4) for key, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("speech_commands", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="The runs to make, by name.")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_intermixed_args()
    out = arguments.out.absolute()
    if not (out / "words/train.jsonl").exists():
        prepare_public(arguments.speech_commands, out / "words")
    fill_table(out / "mechanisms.csv", RUNS, arguments.patterns, lambda name: measure(name, out))


if __name__ == "__main__":
    main()
