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
from sentences import prepare_speechocean

import fedvox
from fedvox.manifest.index import Manifest, write_manifest
from fedvox.runs.folder import RunFolder
from fedvox.runs.results import Run

TAUGHT, SELF_TAUGHT = "whisper-untranscribed", "whisper-self-taught"
TEACHERS = {"small-teacher": "openai/whisper-small"}
# By name, the recipe and the changes to it. Without dev, a run does not score its teacher again.
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "small-8-0": (TAUGHT, {}),
    **{f"small-8-{seed}": (TAUGHT, {"seed": seed, "data.dev": None}) for seed in (1, 2)},
    "small-unfiltered-0": (TAUGHT, {"data.min_confidence": 0, "data.dev": None}),
    "base-8-0": (TAUGHT, {"data.teacher": "openai/whisper-base", "data.dev": None}),
    "tiny-8-0": (TAUGHT, {"data.teacher": "openai/whisper-tiny", "data.dev": None}),
    **{f"self-8-{seed}": (SELF_TAUGHT, {"seed": seed}) for seed in range(3)},
    "self-clean-0": (SELF_TAUGHT, {"augment.speed": 0, "augment.snr": None}),
}


def prepare(corpus: Path, out: Path) -> None:
    prepare_speechocean(corpus, out)
    users = Manifest(out / "speechocean/train.jsonl")
    blank = (replace(each, text="", written=None, untranscribed=True) for each in users)
    write_manifest(out / "audio.jsonl", blank, corpus=users.corpus, language=users.language)


def train(name: str, out: Path) -> Run:
    audio = Manifest(out / "audio.jsonl")
    overrides = {"data.train": audio.path, "data.dev": out / "speechocean/dev.jsonl"}
    overrides |= {"privacy.population": len(audio.speakers)}  # The corpus publishes its number of speakers.
    recipe, changes = RUNS[name]
    # The teacher would write the same labels again, so later runs start with a copy of the first one's.
    first, own = (RunFolder(out / each).labelled.parent for each in ("small-8-0", name))
    if name.startswith("small") and first.exists() and not own.exists():
        shutil.copytree(first, own)
    return fedvox.train(recipe, overrides | changes, out=out / name)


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
    # A teacher is scored in the precision in which it labels, and only once, so without the cache.
    options = {"precision": "auto"} if name in TEACHERS else {"cache": True}
    test = fedvox.evaluate(model, out / "speechocean/test.jsonl", normaliser="english", **options)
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
    names = [*RUNS, *TEACHERS]
    fill_table(out / "untranscribed.csv", names, arguments.patterns, lambda name: measure(name, out))


if __name__ == "__main__":
    main()
