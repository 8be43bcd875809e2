"""A whole cold run of whisper-private beside pfl with transformers (whisper_pfl_side.py), and each test WER.

  fedvox        `fedvox train`, which also calibrates, checks the data, saves the model and reports
  pfl           one clip to a window, as in transformers' guide, and the frozen blocks' output kept on disk
  pfl_packed    the same, with each user's clips packed into full windows

pfl trains the same parameters on the same clips for as many rounds, with the same noise and rate. Its loss
leaves no capitals or punctuation open, and its steps have no bound. It is given fedvox's calibration at no
cost. Short trials choose its precision, attention, batch size and processes.
"""

import argparse
import json
import os
import shutil
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import output
from launch import CORES, arrangements
from safetensors.torch import load_file, save_file
from whisper_runs import Timed, manifest_of, overrides_for, timed, train_cold

import fedvox
from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.cpu_products import KERNEL_CACHE_VARIABLES
from fedvox.models.huggingface.checkpoints import model_folder
from fedvox.models.task import SpeechTask
from fedvox.optim.calibrated import MOMENTUM, calibrated_rate
from fedvox.runs.checkpoint import load_checkpoint
from fedvox.runs.folder import RunFolder
from fedvox.speech.cache import FeatureCache
from fedvox.speech.packing import JoinedClips
from fedvox.speech.settings import AugmentSettings
from fedvox.text.style import styled
from fedvox.training.setup.inputs import open_inputs

_TRIAL_WINDOWS = 4  # for each core


def race(arguments: argparse.Namespace, precisions: list[str], python: Path | None) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ |= {"FEDVOX_CACHE": str(folder / "scoring"), "FEDVOX_HOME": str(folder / "home")}
        manifest, run = manifest_of(arguments.corpus, arguments.speakers, folder), RunFolder(folder / "run")
        output.say("whisper: fedvox")
        runs = {"fedvox": train_cold(overrides_for(manifest, arguments, precisions[0]), folder)}
        job, users = job_of(run), users_of(run, manifest)
        models, results = {"fedvox": run.model}, {}
        if python:
            way, arrangement = fastest_way(python, job, users["pfl"], precisions, folder)
            results["pfl_way"] = way | dict(zip(("processes", "threads"), arrangement, strict=True))
            for who, windows in users.items():
                output.say(f"whisper: {who}")
                weights = folder / f"{who}.safetensors"
                whole = job | {"users": windows, "ways": [way], "out": str(weights)}
                runs[who] = run_peer(python, whole, arrangement, folder)
                models[who] = with_weights(run.model, weights, folder / who)
        for who, one in runs.items():
            output.say(f"whisper: scoring {who}, which took {one.seconds:.0f} s")
            test = fedvox.evaluate(models[who], folder / "prepared/test.jsonl", cache=True, precision="auto")
            results[who] = {"seconds": one.seconds, "peak_memory_mib": one.peak_memory_mib}
            results[who] |= {"test_wer": test.wer, "capped_test_wer": test.capped_wer}
    peers = {"ratio": "pfl", "packed_ratio": "pfl_packed"} if python else {}
    ratios = {key: runs[who].seconds / runs["fedvox"].seconds for key, who in peers.items()}
    windows = {who: sum(map(len, its)) for who, its in users.items()}
    return ratios | {"speakers": arguments.speakers, "windows": windows} | results


def job_of(run: RunFolder) -> dict[str, Any]:
    """The settings of a finished run, in pfl's terms."""
    spec = load_checkpoint(run).spec
    assert spec.plan and spec.calibration
    recipe, scales = spec.recipe, spec.calibration.scales
    deviation = spec.plan.noise_multiplier / spec.plan.cohort
    rate = calibrated_rate(spec.calibration, recipe.server, deviation, spec.parameters, recipe.rounds)
    return {
        "model": str(model_folder(recipe.init)),
        "scales": scales,
        "rate": (1 - MOMENTUM) * rate / recipe.privacy.clip,  # PyTorch's momentum is a sum and not a mean.
        "momentum": MOMENTUM,
        "average": recipe.server.average,
        "exponent": recipe.model.generalised_cross_entropy,
        "rounds": recipe.rounds,
        "clip": recipe.privacy.clip,
        "noise_multiplier": spec.plan.noise_multiplier,
    }


def users_of(run: RunFolder, manifest: Manifest) -> dict[str, list[list[dict[str, Any]]]]:
    """For each peer, each user's windows."""
    recipe = load_checkpoint(run).spec.recipe
    model = open_inputs(recipe).round_zero_model
    task = SpeechTask(manifest, model, FeatureCache(0), AugmentSettings(packing=1), 1)

    def window(example: Utterance | JoinedClips) -> dict[str, Any]:
        clips = example.clips if isinstance(example, JoinedClips) else [example]
        sentences = [styled(clip.written or clip.text, "en") for clip in clips]
        text = "".join(f" {sentence.text}{sentence.full_stop}" for sentence in sentences)
        return {"audio": [str(clip.audio) for clip in clips], "text": text}

    users = [list(task.with_text(task.trainable(manifest.rows(user)))) for user in manifest.speakers]
    return {
        "pfl": [list(map(window, clips)) for clips in users],
        "pfl_packed": [list(map(window, task.examples(clips))) for clips in users],
    }


def fastest_way(
    python: Path, job: dict[str, Any], users: list[list[Any]], precisions: list[str], folder: Path
) -> tuple[dict[str, Any], tuple[int, int]]:
    """Judged by a second round, which finds the cache filled."""
    output.say("whisper: trying the ways of running pfl")
    choices = product(precisions, ("sdpa", "eager"), (1, _TRIAL_WINDOWS))
    ways = [dict(zip(("precision", "attention", "batch"), choice, strict=True)) for choice in choices]
    trial = job | {
        "users": [windows[:_TRIAL_WINDOWS] for windows in users[:CORES]],
        "ways": ways,
        "rounds": 2,
    }
    trials = [
        (rounds[-1], way, arrangement)
        for arrangement in arrangements(CORES)
        for way, rounds in zip(
            ways, json.loads(run_peer(python, trial, arrangement, folder).printed), strict=True
        )
    ]
    for seconds, way, arrangement in trials:
        output.say(f"  {seconds:.1f} s with {way}, as {arrangement[0]} processes of {arrangement[1]} threads")
    return min(trials, key=lambda trial: trial[0])[1:]


def run_peer(python: Path, job: dict[str, Any], arrangement: tuple[int, int], folder: Path) -> Timed:
    defaults = dict.fromkeys(KERNEL_CACHE_VARIABLES, "1024")  # Opening the run's model here has lowered them.
    with TemporaryDirectory(dir=folder) as scratch:
        (path := Path(scratch, "job.json")).write_text(json.dumps(job))
        return timed([python, Path(__file__).with_name("whisper_pfl_side.py"), path], *arrangement, defaults)


def with_weights(model: Path, trained: Path, copy: Path) -> Path:
    """fedvox's model folder with the peer's weights, so that both are decoded alike."""
    weights = shutil.copytree(model, copy) / "model.safetensors"
    save_file(load_file(model / weights.name) | load_file(trained), weights, {"format": "pt"})
    return copy
