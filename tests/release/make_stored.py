"""Write tests/release/stored/00ad24a with that release's own code and test helpers. No test runs this.

    git worktree add ../release 00ad24a
    PYTHONPATH=../release/src:../release OMP_NUM_THREADS=1 python tests/release/make_stored.py

Adapt it for each new release, and leave the folders of earlier ones as they are. All speech is synthetic, so
the keys of the runs and the identities of the nodes protect nothing.
"""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import transformers
import yaml

import fedvox
from fedvox.manifest.synthetic import FOLDER
from tests.deploy.helpers import ResidentCalls
from tests.pretrained import tiny_whisper
from tests.running import Stop, stop_at

STORED = Path(__file__).absolute().with_name("stored") / "00ad24a"
WORK = Path("/tmp/fedvox-stored")  # Runs record absolute paths, so they are made in a neutral place.
SMALL = {
    "data": {"train": "train.jsonl", "dev": "dev.jsonl"},
    "rounds": 4,
    "cohort": 4,
    "workers": 1,
    "device": "cpu",
    "precision": "float32",
    "evaluate_every": 2,
}
PRIVACY = {"population": 8, "epsilon": 8, "delta": 1e-3, "clip": 0.01, "accountant": "rdp"}
TRANSFORMER = SMALL | {
    "model": {"width": 8, "blocks": 1, "heads": 2, "mlp": 8, "layer_drop": 0},
    "client": {"steps": 2, "batch_seconds": 1},
    "server": {"optimizer": "sgd", "lr": 1},
    "privacy": PRIVACY,
}
# The transformer has a secret key and correlated noise. Whisper's noise is seeded, so its weights repeat.
RUNS = {
    "transformer": ("transformer.yaml", {"privacy.bands": 2}),
    "whisper": ("whisper-private", SMALL | {"init": "seed", "privacy.noise_seed": 1}),
}


def write_manifests():
    for name, part, speakers in (("train", "users", 8), ("dev", "dev", 2)):
        shutil.copy(FOLDER / f"audio/{part}-0.opus", WORK)
        rows = [json.loads(line) for line in (FOLDER / f"{part}.jsonl").read_text().splitlines()]
        chosen = list(dict.fromkeys(row["speaker"] for row in rows))[:speakers]
        lines = [
            f"{part}-0.opus,{row['text'].capitalize()}.,{speaker},{row['offset']},{row['duration']},teens\n"
            for speaker in chosen
            for row in [row for row in rows if row["speaker"] == speaker][:3]
        ]
        Path(f"{name}.csv").write_text("".join(["path,text,speaker,start,duration,age\n", *lines]))
        fedvox.prepare(f"{name}.csv", ".", language="en", corpus="stored")
    table = "path,text,speaker,start,duration,age\ndev-0.opus,Die Straße ist schön.,anna,0,2,teens\n"
    Path("german.csv").write_text(table, encoding="utf-8")
    fedvox.prepare("german.csv", ".", language="de", corpus="stored")


def write_seed_model():
    config = transformers.WhisperConfig
    with mock.patch.object(transformers, "WhisperConfig", lambda **sizes: config(**sizes | {"d_model": 16})):
        tiny_whisper(Path("seed"))


def write_deployment():
    """Two nodes that add the noise. The server stops before the third of four attempts."""
    changes = {"privacy.noise_at": "nodes", "data.dev": None}
    with mock.patch("time.sleep"), ResidentCalls(WORK / "transformer.yaml", changes, nodes=2) as calls:
        ask = calls.ask

        def until_the_third(nodes, request, weights):
            if weights and request.round == 2:
                raise Stop
            return ask(nodes, request, weights)

        calls.ask = until_the_third
        with suppress(Stop):
            calls.train(WORK / "deployment/run")
    return {
        "terms": asdict(fedvox.node.terms(home="home-0")),
        "spent": asdict(fedvox.node.spent(home="home-0")),
    }


def main():
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir()
    os.chdir(WORK)
    os.environ["FEDVOX_CACHE"] = str(WORK / "cache")
    write_manifests()
    write_seed_model()
    Path("transformer.yaml").write_text(yaml.safe_dump(TRANSFORMER))
    expected = {}
    for name, (recipe, overrides) in RUNS.items():
        run = fedvox.train(recipe, overrides, out=f"{name}-finished")
        with suppress(Stop):
            fedvox.train(recipe, overrides, out=f"{name}-unfinished", progress=stop_at(2))
        fedvox.export(
            run.path, out=f"{name}-export", format="onnx" if name == "transformer" else "huggingface"
        )
        for model in (f"{name}-finished", f"{name}-export"):
            score = fedvox.evaluate(model, "dev.jsonl", precision="float32")
            expected[model] = {"wer": score.wer, "cer": score.cer, "words": score.words}
    expected["node"] = write_deployment()

    shutil.rmtree(STORED, ignore_errors=True)
    left_out = ("*.opus", "*.csv", "*.html", "*.crt", "tls.key", "lock", "cache")
    shutil.copytree(WORK, STORED, ignore=shutil.ignore_patterns(*left_out))
    (STORED / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
