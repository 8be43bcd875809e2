"""What noise at the nodes and correlated noise do to the WER at epsilon 8. docs/results.md has the results.

    python studies/mechanisms.py SPEECH_COMMANDS SPEECHOCEAN762 --out runs/mechanisms [PATTERN...]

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
# By name: the corpus, the recipe, and the changes to it. Two bands need a cohort of half of the users at
# most.
CONDITIONS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "words-pretrained-nodes": ("words", "words-pretrained", AT_NODES),
    "whisper-nodes": ("sentences", "whisper-private", AT_NODES),
    "words-independent": ("words", "words-private", {}),
    "words-bands": ("words", "words-banded", {}),
    "whisper-independent": ("sentences", "whisper-private", {"cohort": 29}),
    "whisper-bands": ("sentences", "whisper-private", {"cohort": 29, "privacy.bands": 2}),
}
RUNS = {f"{name}-{seed}": (*each, seed) for name, each in CONDITIONS.items() for seed in range(3)}


def prepare(speech_commands: Path, speechocean: Path, out: Path) -> None:
    """The splits of studies/levers.py and studies/sentences.py."""
    prepare_public(speech_commands, out / "words")
    whole = prepare_public(speechocean, out / "speechocean", language="en").splits
    fedvox.split(whole["test"].path, out / "sentences", parts={"test": 100})
    fedvox.split(whole["train"].path, out / "sentences", parts={"train": 88, "dev": 12})


def measure(name: str, out: Path) -> dict[str, Any]:
    corpus, recipe, changes, seed = RUNS[name]
    train, dev, test = (out / corpus / f"{part}.jsonl" for part in ("train", "dev", "test"))
    changes = changes | {"data.train": train, "data.dev": dev, "seed": seed, "workers": 1}
    changes["privacy.population"] = len(Manifest(train).speakers)  # These corpora publish it.
    if recipe in ("words-private", "words-banded"):
        changes["init"] = out / "words-seed"
        if not (out / "words-seed/model").exists():
            fedvox.train("words-seed", {"workers": 1}, out=out / "words-seed")
    run = fedvox.train(recipe, changes, out=out / name)
    score = fedvox.evaluate(
        run.path, test, cache=True, normaliser="basic" if corpus == "words" else "english"
    )
    figures = {
        key: run.privacy.get(key)
        for key in ("bands", "noise_multiplier", "epsilon", "epsilon_without_sampling")
    }
    figures |= {"dev_wer": run.wer, "test_wer": score.wer}
    return {"name": name} | {key: value and round(value, 4) for key, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("speech_commands", type=Path)
    parser.add_argument("speechocean", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="The runs to make, by name.")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_intermixed_args()
    out = arguments.out.absolute()
    if not (out / "sentences/train.jsonl").exists():
        prepare(arguments.speech_commands, arguments.speechocean, out)
    fill_table(out / "mechanisms.csv", RUNS, arguments.patterns, lambda name: measure(name, out))


if __name__ == "__main__":
    main()
