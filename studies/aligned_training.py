"""Whether a private run learns as much from aligned long recordings as from the clips that they were made of.

    python studies/aligned_training.py USERS DEV TEST --out runs/aligned-training [--runs 2] [KEY=VALUE...]

The manifests are of a public corpus. Each user's clips are joined, with their text as one paragraph, and
the aligner cuts them again. The same command again resumes.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

from alignment import write_recordings

import fedvox
from fedvox.manifest.index import Manifest
from fedvox.recipe.loading import parse_overrides


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("users", "dev", "test"):
        parser.add_argument(name, type=Path)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--aligner", default="openai/whisper-tiny")
    parser.add_argument("--recipe", default="whisper-private")
    parser.add_argument("--runs", type=int, default=1, help="of each kind, with their own noise")
    arguments = parser.parse_intermixed_args()
    clips, out = Manifest(arguments.users), arguments.out
    settings = parse_overrides(arguments.settings)
    write_recordings(clips, clips.speakers, out / "joined")
    prepared = fedvox.prepare(
        out / "joined", out / "manifests", language=clips.language or "en", align=arguments.aligner
    )
    wers: dict[str, list[float]] = {}
    for name, users in (("aligned", prepared.splits["joined"].path), ("clips", arguments.users)):
        fedvox.budget.set(users, public=True)
        data = {"data.train": users.absolute(), "data.dev": arguments.dev.absolute()}
        for seed in range(arguments.runs):
            run = fedvox.train(arguments.recipe, data | settings | {"seed": seed}, out=out / f"{name}-{seed}")
            score = fedvox.evaluate(run.path, arguments.test, cache=True, normaliser="english")
            wers.setdefault(name, []).append(score.wer)
    difference = fmean(wers["aligned"]) - fmean(wers["clips"])
    print(json.dumps({"test_wer": wers, "aligned_minus_clips": difference, "aligner": prepared.aligned}))


if __name__ == "__main__":
    main()
