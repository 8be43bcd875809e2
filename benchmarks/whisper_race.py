"""A whole private run of Whisper's decoder, cold, beside pfl with transformers (whisper_pfl_side.py).

  fedvox        `fedvox train`, which also plans the noise, checks the data, saves the model and reports
  pfl           every use of a clip reads its file and runs the whole model
  pfl_cached    the same, but it keeps the frozen encoder's output on disk, as fedvox does

pfl trains the cohorts, batches and parameters of fedvox's run. Short trials choose its arrangement and the
attention of transformers, and it then runs once in each precision. fedvox runs whole in each arrangement.
"""

import argparse
import json
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import output
from launch import CORES, arrangements
from whisper_runs import Timed, manifest_of, overrides_for, timed, train_cold

from fedvox.federated.weights import keyed_rng
from fedvox.manifest.index import Manifest
from fedvox.models.task import SpeechTask
from fedvox.privacy.plan import Sampler, plan_of
from fedvox.runs.checkpoint import load_checkpoint, read_key
from fedvox.runs.folder import RunFolder
from fedvox.speech.cache import FeatureCache
from fedvox.training.setup.inputs import open_inputs

PEERS = {"pfl": False, "pfl_cached": True}  # whether it keeps the encoder's output
SLOWDOWN_FOR_LESS_MEMORY = 1.05  # that fedvox accepts. pfl keeps its fastest arrangement.


def race(arguments: argparse.Namespace, precisions: list[str], python: Path | None) -> dict[str, Any]:
    results: dict[str, dict[str, Any]] = {}
    with TemporaryDirectory() as scratch:
        manifest = manifest_of(arguments.corpus, arguments.speakers, Path(scratch))
        for precision in precisions:
            fedvox_runs = []
            for workers, threads in arrangements(CORES):
                folder = Path(mkdtemp(dir=scratch))
                output.say(f"whisper: fedvox in {precision} with workers={workers}")
                run = train_cold(overrides_for(manifest, arguments, precision) | {"workers": workers}, folder)
                fedvox_runs.append(
                    summary(run) | {"precision": precision, "processes": workers, "threads": threads}
                )
            nearly_fastest = [
                one
                for one in fedvox_runs
                if one["seconds"] <= SLOWDOWN_FOR_LESS_MEMORY * min(other["seconds"] for other in fedvox_runs)
            ]
            chosen = min(nearly_fastest, key=lambda one: one["peak_memory_mib"])
            results[precision] = {"fedvox": chosen | {"arrangements": fedvox_runs}}
            job = job_of(RunFolder(folder / "run"), manifest)
            if python:
                results[precision] |= peer_results(python, job, precision, folder)
    best = {
        who: min((by_name[who] for by_name in results.values()), key=lambda one: one["seconds"])
        for who in results[precisions[0]]
    }
    uses = sum(len(batch) for batches in job["rounds"] for batch in batches)
    conditions = {
        "speakers": arguments.speakers,
        "clips": len(manifest),
        "uses_of_a_clip": uses / len(manifest),
    }
    headline = {key: best["fedvox"][key] for key in ("seconds", "peak_memory_mib")}
    return (
        ratios(best)
        | headline
        | conditions
        | best
        | {key: ratios(by_name) | by_name for key, by_name in results.items()}
    )


def ratios(results: dict[str, Any]) -> dict[str, Any]:
    peers = {"ratio": "pfl", "cached_ratio": "pfl_cached"}
    ours = results["fedvox"]["seconds"]
    return {key: results[peer]["seconds"] / ours for key, peer in peers.items() if peer in results}


def summary(run: Timed) -> dict[str, Any]:
    return {"seconds": run.seconds, "peak_memory_mib": run.peak_memory_mib}


def job_of(folder: RunFolder, manifest: Manifest) -> dict[str, Any]:
    """What a finished run has trained: for each round, the rows of each user's batch."""
    spec = load_checkpoint(folder).spec
    assert spec.plan
    recipe, sampler = spec.recipe, Sampler(manifest.speakers, read_key(folder, spec))
    inputs = open_inputs(recipe)
    task = SpeechTask(
        manifest, inputs.round_zero_model, FeatureCache(0), recipe.augment, recipe.client.batch_seconds
    )

    def batch(user: str, number: int) -> list[int]:
        rng = keyed_rng(recipe.seed, number, user, 0, "data")  # that of `Client.update`
        rows = rng.permutation(task.trainable(manifest.rows(user)))
        return rows[: len(next(task.batched(task.with_text(rows))))].tolist()

    clips = (manifest[row] for row in range(len(manifest)))
    return {
        "model": recipe.init,
        "trainable": list(inputs.layers),
        "clips": [{"audio": str(clip.audio), "text": clip.text} for clip in clips],
        "rounds": [
            [batch(user, number) for user in sampler.cohort(plan_of(spec.plan), number)]
            for number in range(recipe.rounds)
        ],
        "clip": recipe.privacy.clip,
        "noise_multiplier": spec.plan.noise_multiplier,
    }


def peer_results(python: Path, job: dict[str, Any], precision: str, folder: Path) -> dict[str, Any]:
    def run(rounds: Any, ways: list[dict[str, Any]], arrangement: tuple[int, int]) -> Timed:
        path = Path(mkdtemp(dir=folder), "job.json")
        path.write_text(json.dumps(job | {"rounds": rounds, "ways": ways, "precision": precision}))
        return timed([python, Path(__file__).with_name("whisper_pfl_side.py"), path], *arrangement, {})

    output.say(f"whisper: trying the arrangements of pfl in {precision}")
    ways = [{"cached": cached, "attention": kind} for cached in PEERS.values() for kind in ("sdpa", "eager")]
    # Two rounds of one user a core. With a cache, the first fills it and the second uses it.
    batches = list(islice(chain.from_iterable(job["rounds"]), CORES))
    trials = [
        (report["seconds"], way, arrangement)
        for arrangement in arrangements(CORES)
        for way, report in zip(ways, json.loads(run([batches] * 2, ways, arrangement).printed), strict=True)
    ]
    for seconds, way, arrangement in trials:
        output.say(f"  {seconds:.1f} s with {way}, as {arrangement[0]} processes of {arrangement[1]} threads")
    results = {}
    for who, cached in PEERS.items():
        _, way, arrangement = min(
            (trial for trial in trials if trial[1]["cached"] == cached), key=lambda trial: trial[0]
        )
        output.say(f"whisper: {who} in {precision}")
        whole = run(job["rounds"], [way], arrangement)
        results[who] = summary(whole) | {"precision": precision, "attention": way["attention"]}
        results[who] |= dict(zip(("processes", "threads"), arrangement, strict=True))
        results[who]["losses"] = json.loads(whole.printed)[0]["losses"]
    return results
