"""Whether a private run learns as much from aligned long recordings as from the clips that they were made of.

    python studies/aligned_training.py USERS DEV TEST --out runs/aligned-training [--runs 2] [KEY=VALUE...]

The manifests are of a public corpus. Each user's clips are joined, with their text as one paragraph, and
the aligner cuts them again. The same command again resumes.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean

from alignment import write_recordings

import fedvox
from fedvox.manifest.index import Manifest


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
    write_recordings(clips, clips.speakers, out / "joined")
    prepared = fedvox.prepare(
        out / "joined", out / "manifests", language=clips.language or "en", align=arguments.aligner
    )
    wers = {}
    for name, users in (("clips", arguments.users), ("aligned", prepared.splits["joined"].path)):
        command = [sys.executable, "-m", "fedvox"]
        subprocess.run([*command, "budget", "set", users, "--public"], check=True, stdout=2)
        runs = [out / f"{name}-{seed}" for seed in range(arguments.runs)]
        for seed, run in enumerate(runs):
            data = f"data.train={users.absolute()}", f"data.dev={arguments.dev.absolute()}", f"seed={seed}"
            subprocess.run(
                [*command, "train", arguments.recipe, *data, *arguments.settings, "--out", run],
                check=True,
                stdout=2,
            )
        wers[name] = [fedvox.evaluate(run, arguments.test).wer for run in runs]
    difference = fmean(wers["aligned"]) - fmean(wers["clips"])
    print(json.dumps({"test_wer": wers, "aligned_minus_clips": difference, "aligner": prepared.aligned}))


if __name__ == "__main__":
    main()
