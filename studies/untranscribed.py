"""Private training without transcripts. docs/results.md discusses the results.

    python studies/untranscribed.py SPEECHOCEAN762 --out runs/untranscribed [PATTERN...]

The speakers are those of sentences.py, and all of the users' text is removed. Every teacher and every run is
scored on test once, with the english normaliser. All keys are secret. The same command again resumes.
"""

import argparse
import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from result_table import fill_table
from self_training import self_taught
from sentences import prepare_speechocean

import fedvox
from fedvox.data.manifest import Manifest, write_manifest
from fedvox.recipe.loading import load_recipe
from fedvox.storage.results import Run
from fedvox.storage.run_folder import RunFolder

RECIPE = "whisper-untranscribed"
TEACHERS = {"small-teacher": "openai/whisper-small"}
# By name, the changes to the recipe.
TAUGHT: dict[str, dict[str, Any]] = {
    "small-8-0": {},
    # Without dev these do not score the teacher again.
    **{f"small-8-{seed}": {"seed": seed, "data.dev": None} for seed in (1, 2)},
    "small-unfiltered-0": {"data.min_confidence": 0, "data.dev": None},
    "base-8-0": {"data.teacher": "openai/whisper-base"},
}
# By name, the number of stages, and whether the audio is augmented.
SELF_TAUGHT = {"self-8-0": (1, False), "self-refreshed-0": (2, False), "self-augmented-0": (2, True)}


def prepare(corpus: Path, out: Path) -> None:
    prepare_speechocean(corpus, out)
    users = Manifest(out / "speechocean/train.jsonl")
    blank = (replace(each, text="", written=None, untranscribed=True) for each in users)
    write_manifest(out / "audio.jsonl", blank, corpus=users.corpus, language=users.language)


def train(name: str, out: Path) -> Run:
    audio = Manifest(out / "audio.jsonl")
    overrides = {"data.train": audio.path, "data.dev": out / "speechocean/dev.jsonl"}
    overrides |= {"privacy.population": len(audio.speakers)}  # The corpus publishes its number of speakers.
    if name in SELF_TAUGHT:
        overrides |= {"data.min_confidence": load_recipe(RECIPE, overrides).data.min_confidence}
        return self_taught(audio, overrides, *SELF_TAUGHT[name], out / name)
    # The teacher would write the same labels again, so later runs start with a copy of the first one's.
    first, own = (RunFolder(out / each).labelled.parent for each in (next(iter(TAUGHT)), name))
    if first.exists() and not own.exists():
        shutil.copytree(first, own)
    return fedvox.train(RECIPE, overrides | TAUGHT[name], out=out / name)


def measure(name: str, out: Path) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys(["epsilon", "minutes", "teacher_dev_wer", "dev_wer"])
    if not (model := TEACHERS.get(name)):
        started = time.monotonic()
        run = train(name, out)
        row |= {"epsilon": run.epsilon, "minutes": (time.monotonic() - started) / 60}
        row["teacher_dev_wer"], model = (run.evaluation or {}).get("teacher_wer"), str(run.path)
        row["dev_wer"] = fedvox.evaluate(
            model, out / "speechocean/dev.jsonl", cache=True, normaliser="english"
        ).wer
    test = fedvox.evaluate(
        model, out / "speechocean/test.jsonl", cache=name not in TEACHERS, normaliser="english"
    )
    row |= {"test_wer": test.wer, "capped_test_wer": test.capped_wer}
    return {"name": name} | {key: value and round(value, 4) for key, value in row.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("speechocean", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="The runs to make, by name.")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_intermixed_args()
    out = arguments.out.absolute()
    if not (out / "audio.jsonl").exists():
        prepare(arguments.speechocean, out)
    names = [*TAUGHT, *SELF_TAUGHT, *TEACHERS]
    fill_table(out / "untranscribed.csv", names, arguments.patterns, lambda name: measure(name, out))


if __name__ == "__main__":
    main()
