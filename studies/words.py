"""The paper's claims, measured on spoken words. docs/results.md discusses the results.

    python studies/words.py SPEECH_COMMANDS --out runs/study

A condition's server rate is tuned on dev with seed 0. Three seeds are then trained at that rate, and each is
scored on test once. The same command again resumes. `studies/summarise.py` turns the results into tables.
"""

import argparse
import csv
import json
import math
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import fedvox

RECIPE = Path(__file__).with_name("words.yaml")
SEEDS = (0, 1, 2)
MOST_RATES = 6
SHALLOW = {"model.width": 64, "model.blocks": 3, "model.heads": 4, "model.mlp": 256}
DEEP = {"model.width": 32, "model.blocks": 12, "model.heads": 2, "model.mlp": 128}


@dataclass(frozen=True)
class Condition:
    study: str
    group: str
    name: str
    changes: dict[str, Any] = field(default_factory=dict)
    rate: float = 0.005  # where tuning starts
    tuned: bool = True


def tuned_conditions(out: Path) -> list[Condition]:
    private = {"evaluate_every": 60, "client.steps": 1, "privacy.clip": 0.01, "privacy.delta": 1e-4}
    users = {"data.train": out / "parts/users.jsonl", **SHALLOW}
    return [
        Condition("server", "", "lamb"),
        *(
            Condition(
                "clipping",
                f"{model}, sigma {sigma:g}",
                rule,
                private | {"init": out / model, "privacy.sigma": sigma, "privacy.clipping": rule},
                rate=0.02 if sigma < 5e-3 else 0.01,
            )
            for model in ("deep", "shallow")
            for sigma in (5e-4, 2e-3, 8e-3)
            for rule in ("global", "uniform", "dim")
        ),
        Condition("server", "", "adam", {"server.optimizer": "adam"}, rate=0.001),
        Condition("server", "", "sgd", {"server.optimizer": "sgd", "server.momentum": 0}, rate=2),
        Condition("seed", "", "none", users | {"init": None}, rate=0.02),
        Condition("seed", "", "synthetic", users),
        Condition("seed", "", "10% of speakers", users | {"init": out / "tenth"}),
    ]


def fixed_conditions(out: Path, rate: float) -> list[Condition]:
    """These change one thing in the tuned LAMB run, and keep its rate. That run is FedAvg on speakers."""
    methods = {"FedAvg": {}, "FedProx": {"client.prox": 0.1}, "SCAFFOLD": {"client.scaffold": True}}
    users = {"speakers": {}, "IID": {"data.train": out / "iid/train-iid.jsonl"}}
    fixed = partial(Condition, rate=rate, tuned=False)
    return [
        *(fixed("cohort", "", str(cohort), {"cohort": cohort}) for cohort in (64, 4)),
        *(
            fixed("users", who, how, changes)
            for who in users
            for how in methods
            if (changes := users[who] | methods[how])
        ),
        *(fixed("clip", "", f"{clip:g}", {"privacy.clip": clip}) for clip in (1, 1e-2, 1e-4, 1e-8)),
        fixed("clip", "", "1e-08, eps 1e-14", {"privacy.clip": 1e-8, "server.eps": 1e-14}),
    ]


def train(out: Path, condition: Condition, rate: float, seed: int) -> Any:
    data = {"data.train": out / "data/train.jsonl", "data.dev": out / "data/dev.jsonl"}
    # With one noise seed for all rules, they are compared on the same cohorts and the same noise.
    own = {"server.lr": rate, "seed": seed, "privacy.noise_seed": seed}
    name = f"{condition.group} {condition.name} rate {rate:g} seed {seed}"
    folder = out / condition.study / "-".join(name.replace(",", "").replace("%", "").split())
    return fedvox.train(RECIPE, data | {"init": out / "shallow"} | condition.changes | own, out=folder)


def tune(out: Path, condition: Condition) -> dict[float, float]:
    """Dev WER by rate. Rates double and halve until the best has a worse one on each side."""
    scores: dict[float, float] = {}
    untried = [condition.rate]
    while untried and len(scores) < MOST_RATES:
        scores[untried[0]] = train(out, condition, untried[0], SEEDS[0]).wer
        best = min(scores, key=scores.__getitem__)
        untried = [rate for rate in (best / 2, best * 2) if rate not in scores]
    return scores


def measure(out: Path, condition: Condition) -> list[dict[str, Any]]:
    tried = tune(out, condition) if condition.tuned else {}
    rate = min(tried, key=tried.__getitem__, default=condition.rate)
    rows = []
    for seed in SEEDS:
        run = train(out, condition, rate, seed)
        last = json.loads((run.path / "private/diagnostics.json").read_text())["rounds"][-1]["layers"]
        signal, noise = (math.hypot(*last[key]) for key in ("signal_norm", "noise_norm"))
        rows.append(
            {
                **{key: getattr(condition, key) for key in ("study", "group", "name")},
                "seed": seed,
                "rate": rate,
                "dev_wer_by_rate": " ".join(f"{each:g}:{tried[each]:.1f}" for each in sorted(tried)),
                "start_dev_wer": round(run.metrics[0]["wer"], 2),
                "dev_wer": round(run.wer, 2),
                "test_wer": round(fedvox.evaluate(run.path, out / "data/test.jsonl", cache=True).wer, 2),
                "epsilon": run.epsilon and math.ceil(run.epsilon),
                "signal_to_noise": round(signal / noise, 4) if noise else None,
            }
        )
    print(
        condition.study, condition.group, condition.name, rate, [row["dev_wer"] for row in rows], flush=True
    )
    return rows


def train_seed(out: Path, name: str) -> None:
    changes = {"deep": DEEP, "shallow": SHALLOW, "tenth": {"data.train": out / "parts/seed.jsonl"}}[name]
    fedvox.train("demo-seed", changes | {"data.dev": out / "data/dev.jsonl", "workers": 1}, out=out / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a Speech Commands folder")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    out = arguments.out
    fedvox.prepare(arguments.corpus, out / "data")
    fedvox.budget.set(out / "data/train.jsonl", public=True)
    fedvox.split(out / "data/train.jsonl", out / "parts", parts={"seed": 10, "users": 90})
    fedvox.split(out / "data/train.jsonl", out / "iid", iid=True)
    os.environ["OMP_NUM_THREADS"] = "1"  # a run on each core
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(pool.map(partial(train_seed, out), ("deep", "shallow", "tenth")))
        tuned = [pool.submit(measure, out, condition) for condition in tuned_conditions(out)]
        rate = tuned[0].result()[0]["rate"]
        fixed = [pool.submit(measure, out, condition) for condition in fixed_conditions(out, rate)]
        rows = [row for future in tuned + fixed for row in future.result()]
    with (out / "results.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, rows[0], lineterminator="\n")
        table.writeheader()
        table.writerows(rows)


if __name__ == "__main__":
    main()
