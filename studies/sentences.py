"""Private training on read sentences, with the built-in recipes. docs/results.md discusses the results.

    python studies/sentences.py SPEECHOCEAN762 COMMON_VOICE --out runs/sentences [PATTERN...]

Speechocean762's dev set is an eighth of its training speakers. Every seed model and every run is scored on
test once, with the english normaliser. All keys are secret. The same command again resumes.
"""

import argparse
from pathlib import Path
from typing import Any

from public_corpus import prepare_public
from result_table import fill_table

import fedvox
from fedvox.evaluation.scoring import Score
from fedvox.manifest.index import Manifest

TINY, BASE = "openai/whisper-tiny", "openai/whisper-base"
# One round at a vanishing rate leaves the seed model as it is, and lets it share the runs' cached features.
UNTRAINED = {"rounds": 1, "cohort": 1, "privacy": None, "server.lr": 1e-20, "data.dev": None}
# Without noise a small cohort is enough, and more rounds cost no privacy.
NOISELESS = {"privacy.sigma": 0, "rounds": 24, "evaluate_every": 24, "cohort": 20, "server.lr": 0.06}
# By name: the corpus, the recipe, and the changes to it. Without changes, the seed model itself is scored.
RUNS: dict[str, tuple[str, str, dict[str, Any] | None]] = {
    "tiny-seed-0": ("speechocean", TINY, None),
    **{f"tiny-8-{seed}": ("speechocean", "whisper-private", {"seed": seed}) for seed in range(3)},
    **{f"tiny-{each}-0": ("speechocean", "whisper-private", {"privacy.epsilon": each}) for each in (4, 2, 1)},
    "tiny-none-0": ("speechocean", "whisper-private", NOISELESS),
    "base-seed-0": ("speechocean", BASE, None),
    "base-8-0": ("speechocean", "whisper-private", {"init": BASE}),
    "common-voice-seed-0": ("common-voice", TINY, None),
    "common-voice-8-0": ("common-voice", "whisper-private", {}),
    "wav2vec2-seed-0": ("speechocean", "sentences-private", UNTRAINED),
    "wav2vec2-8-0": ("speechocean", "sentences-private", {}),
}


def prepare(speechocean: Path, common_voice: Path, out: Path) -> None:
    """Write train.jsonl, dev.jsonl and test.jsonl for each corpus."""
    prepare_public(common_voice, out / "common-voice")
    prepare_speechocean(speechocean, out)


def prepare_speechocean(speechocean: Path, out: Path) -> None:
    whole = prepare_public(speechocean, out / "speechocean-whole", language="en").splits
    fedvox.split(whole["test"].path, out / "speechocean", parts={"test": 100})
    fedvox.split(whole["train"].path, out / "speechocean", parts={"train": 88, "dev": 12})


def measure(name: str, out: Path) -> dict[str, Any]:
    corpus, recipe, changes = RUNS[name]
    model, row = recipe, dict.fromkeys(["speakers", "parameters", "epsilon", "sigma", "dev_wer"])
    if changes is not None:
        data = {f"data.{part}": out / corpus / f"{part}.jsonl" for part in ("train", "dev")}
        if "privacy" not in changes:  # These corpora publish their number of speakers.
            changes = changes | {"privacy.population": len(Manifest(data["data.train"]).speakers)}
        run = fedvox.train(recipe, data | changes, out=out / name)
        model, privacy = str(run.path), run.privacy
        row |= {"speakers": privacy["population"], "parameters": privacy["parameters"], "dev_wer": run.wer}
        row |= {"epsilon": run.epsilon, "sigma": privacy["sigma"]}
    test: Score = fedvox.evaluate(model, out / corpus / "test.jsonl", cache=True, normaliser="english")
    row |= {"test_wer": test.wer, "capped_test_wer": test.capped_wer}
    return {"name": name} | {key: value and round(value, 4) for key, value in row.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("speechocean", type=Path)
    parser.add_argument("common_voice", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="The runs to make, by name.")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_intermixed_args()
    out = arguments.out.absolute()
    if not (out / "speechocean/train.jsonl").exists():
        prepare(arguments.speechocean, arguments.common_voice, out)
    fill_table(out / "sentences.csv", RUNS, arguments.patterns, lambda name: measure(name, out))


if __name__ == "__main__":
    main()
