"""Write tests/release/stored/ with the release itself. It is run once for each release, and not by the tests.

    git worktree add /tmp/release 44156c9
    PYTHONPATH=/tmp/release/src:. OMP_NUM_THREADS=1 python tests/release/make_stored.py

All speech is synthetic. The keys of the runs come from `privacy.noise_seed`, and protect nothing.
"""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import soundfile
import yaml

import fedvox
from fedvox.data.audio import read_audio
from fedvox.data.synthetic import FOLDER
from tests.pretrained import tiny_model
from tests.release import interface

STORED = Path(__file__).absolute().with_name("stored")
WORK = Path("/tmp/fedvox-stored")  # Runs record absolute paths, so they are made in a neutral place.
SHARED = {
    "data": {"train": "train.jsonl", "dev": "dev.jsonl"},
    "rounds": 4,
    "cohort": 4,
    "workers": 1,
    "device": "cpu",
    "evaluate_every": 2,
    "client": {"steps": 2, "batch_seconds": 1},
    "privacy": {"sigma": 0.25, "delta": 1e-3, "clip": 0.01, "accountant": "rdp", "noise_seed": 1},
}
RECIPES = {
    "transformer": SHARED
    | {
        "model": {"width": 8, "blocks": 1, "heads": 2, "mlp": 8, "dropout": 0.1, "layer_drop": 0},
        "server": {"optimizer": "sgd", "lr": 1, "average": 0.5},
    },
    "pretrained": SHARED
    | {
        "init": "seed",
        "model": {"train": ["lora:1", "head"], "lora_rank": 2, "keep_blocks": 2},
        "server": {"optimizer": "adam", "lr": 0.01},
        "privacy": SHARED["privacy"] | {"quantile": 0.5},
    },
}


class Stop(Exception):
    pass


def stop_at_round_2(progress):
    if progress.round == 2:
        raise Stop


def add_audio(folder):
    """The recordings that the stored manifests name. They are in the package, and so are not stored again."""
    for part in ("users", "dev"):
        shutil.copy(FOLDER / f"audio/{part}-0.opus", folder)
    soundfile.write(folder / "clip.wav", read_audio(folder / "dev-0.opus", 0, 2), 16000)


def write_manifests():
    for name, part, speakers in (("train", "users", 8), ("dev", "dev", 2)):
        rows = [json.loads(line) for line in (FOLDER / f"{part}.jsonl").read_text().splitlines()]
        chosen = list(dict.fromkeys(row["speaker"] for row in rows))[:speakers]
        lines = [
            f"{part}-0.opus,{row['text'].upper()},{row['speaker']},{row['offset']},{row['duration']}\n"
            for speaker in chosen
            for row in [row for row in rows if row["speaker"] == speaker][:3]
        ]
        Path(f"{name}.csv").write_text("".join(["path,text,speaker,start,duration\n", *lines]))
        fedvox.prepare(f"{name}.csv", ".", language="en", corpus="stored")


def main():
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir()
    os.chdir(WORK)
    os.environ["FEDVOX_CACHE"] = str(WORK / "new/cache")
    add_audio(WORK)
    write_manifests()
    tiny_model(Path("seed"))
    expected = {}
    for name, recipe in RECIPES.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump(recipe))
        run = fedvox.train(f"{name}.yaml", out=f"{name}-finished")
        with suppress(Stop):
            fedvox.train(f"{name}.yaml", out=f"{name}-unfinished", progress=stop_at_round_2)
        score = asdict(fedvox.evaluate(run.path, "dev.jsonl"))
        expected[name] = {"score": score, "transcripts": fedvox.transcribe(run.path, "clip.wav")}
    with suppress(Stop):
        fedvox.audit(
            "transformer.yaml",
            {"data.dev": None},
            out="audit-unfinished",
            canaries=20,
            progress=stop_at_round_2,
        )
    fedvox.sweep("transformer.yaml", {"rounds": 1, "server.lr": [0.01, 0.02]}, out="sweep", jobs=1)
    fedvox.deploy("transformer.yaml", {"privacy.population": 8, "data.dev": None}, out="deployment", nodes=2)

    shutil.rmtree(STORED, ignore_errors=True)
    left_out = ("*.opus", "*.wav", "train.csv", "dev.csv", "*.html", "*.crt", "tls.key", "lock", "new")
    shutil.copytree(WORK, STORED, ignore=shutil.ignore_patterns(*left_out))
    for part in (interface.signatures, interface.result_fields, interface.commands, interface.json_keys):
        expected[part.__name__] = part()
    expected["audit"] = json.loads(Path("audit-unfinished/audit.json").read_text())
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items()]
    (STORED / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
