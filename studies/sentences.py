"""Adapting wav2vec 2.0 to accented sentences, without noise and as the paper adds it. See docs/levers.md.

    python studies/sentences.py SPEECHOCEAN762 --out runs/sentences [PATTERN...]

Dev is an eighth of the training speakers. The seed and the run without noise are scored on test, once each.
"""

import argparse
import json
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import fedvox

SHORT = {"rounds": 40, "server.warmup": 5, "server.average": 0.8, "data.dev": None}
DELTA = 1e-9  # of the extrapolation, as in the paper
RUNS: dict[str, dict[str, Any]] = {"noiseless": {}, "short-noiseless": SHORT} | {
    f"short-{rule}-{sigma:g}": SHORT
    | {"privacy.sigma": sigma, "privacy.clipping": rule, "privacy.clip": 0.01, "privacy.delta": 1e-3}
    for sigma in (1e-4, 1e-3)
    for rule in ("global", "dim")
}


def measure(name: str, out: Path) -> dict[str, Any]:
    data = {"data.train": out / "parts/users.jsonl", "data.dev": out / "parts/dev.jsonl", "workers": 1}
    run = fedvox.train("sentences-pretrained", data | RUNS[name], out=out / name)
    dev = run.wer or fedvox.evaluate(run.path, out / "parts/dev.jsonl", cache=True).wer
    result = {"name": name, "dev_wer": dev, "epsilon": run.epsilon}
    if name == "noiseless":
        result["seed_dev_wer"] = run.metrics[0]["wer"]
        # One round at a vanishing rate is the seed, cut where the run is, so the two share test's features.
        still = {"rounds": 1, "server.lr": 1e-20, "data.dev": None}
        seed = fedvox.train("sentences-pretrained", data | still, out=out / "seed")
        for key, model in (("seed_test_wer", seed.path), ("test_wer", run.path)):
            result[key] = fedvox.evaluate(model, out / "test.jsonl", cache=True).wer
    if run.epsilon:
        sigma = run.privacy["sigma"]
        cohort = round(1 / sigma)  # for a noise multiplier of 1
        needed = fedvox.privacy.population(
            epsilon=8, sigma=sigma, cohort=cohort, rounds=run.privacy["rounds"], delta=DELTA
        )
        result["extrapolated"] = {
            "epsilon": 8,
            "delta": DELTA,
            "cohort": cohort,
            "population": needed.population,
        }
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="The runs to make, by name.")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_intermixed_args()
    out = arguments.out.absolute()
    if not (out / "parts").exists():
        fedvox.prepare(arguments.corpus, out)
        fedvox.split(out / "train.jsonl", out / "parts", parts={"users": 88, "dev": 12})
    for name in RUNS:
        result = out / f"{name}.json"
        if any(fnmatchcase(name, pattern) for pattern in arguments.patterns):
            if not result.exists():
                result.write_text(json.dumps(measure(name, out)))
            print(result.read_text(), flush=True)


if __name__ == "__main__":
    main()
