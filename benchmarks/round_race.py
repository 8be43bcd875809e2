"""Private rounds of fedvox's transformer from memory: audio seconds trained a second, beside pfl.

Three contestants train the same users from the same weights, with the same batches, steps, dropped
blocks, dropout rates, clipping, noise and LAMB step. No batch is augmented.

  fedvox                   its engine and its model, one worker a core
  pfl                      pfl's engine and a plain PyTorch model (plain_model.py)
  pfl_with_fedvox_model    pfl's engine and fedvox's model, in the first of the precisions only

After a warm-up, each pfl contestant tries its arrangements and keeps the faster. Then all take turns in
every precision, a round each, and medians are reported.
"""

import sys
from contextlib import ExitStack
from dataclasses import replace
from math import isclose
from pathlib import Path
from statistics import median
from typing import Any

import output
import torch
from launch import CORES, arrangements
from matmul import matmul_gflops
from plain_model import check_same_function
from teams import Round, Setup, Team
from workloads import WORKLOADS, Workload

Teams = dict[str, dict[str, Team]]  # by precision and contestant
Results = dict[str, dict[str, Any]]  # of one precision, by contestant


def race(
    name: str, precisions: list[str], repeats: int, cohort: int | None, python: Path | None
) -> dict[str, Any]:
    """One workload's results; fedvox's alone if there is no peer's `python`."""
    workload = WORKLOADS[name]
    device = workload.device()
    workers = CORES if device.type == "cpu" else 1
    cohort = cohort or workload.users_per_worker * workers
    conditions: dict[str, Any] = {"device": device.type, "torch": torch.__version__, "cohort": cohort}
    if python:
        conditions["model_difference"] = check_same_function(workload)
    before = matmul_gflops(device)
    with ExitStack() as stack:
        teams: Teams = {}
        for precision in precisions:
            output.say(f"{name}: warming up in {precision}")
            setup = Setup(name, cohort, *arrangements(min(workers, cohort))[0], precision=precision)
            teams[precision] = warmed_up(stack, setup, python, both_models=not teams)
        rounds = alternate(teams, cohort, repeats)
        rates = {way: max(rate, before[way]) for way, rate in matmul_gflops(device).items()}
        limit = max(rates.values())
        results = {
            precision: {who: summarise(workload, team, rounds[team], limit) for who, team in by_name.items()}
            for precision, by_name in teams.items()
        }
    best = {
        who: max(
            (by_name[who] for by_name in results.values() if who in by_name),
            key=lambda one: one["useful_gflops"],
        )
        for who in results[precisions[0]]
    }
    headline = {
        key: best["fedvox"][key] for key in ("audio_seconds_per_second", "peak_memory_mib", "matmul_share")
    }
    conditions |= {"matmul_gflops": limit, "matmul_gflops_by_way": rates}
    return (
        ratios(best)
        | headline
        | conditions
        | best
        | {key: ratios(by_name) | by_name for key, by_name in results.items()}
    )


def ratios(results: Results) -> dict[str, Any]:
    """Ratios of useful work per second.

    Within one precision they equal those of audio seconds per second. Across precisions they do not, because
    each precision drops other blocks.
    """
    pairs = {
        "ratio": ("fedvox", "pfl"),
        "engine_ratio": ("fedvox", "pfl_with_fedvox_model"),
        "model_ratio": ("pfl_with_fedvox_model", "pfl"),
    }
    return {
        key: results[numerator]["useful_gflops"] / results[denominator]["useful_gflops"]
        for key, (numerator, denominator) in pairs.items()
        if numerator in results and denominator in results
    }


def warmed_up(stack: ExitStack, setup: Setup, python: Path | None, both_models: bool) -> dict[str, Team]:
    """The contestants of one precision. Each has trained every user, so every tensor shape is warmed up."""
    ours = stack.enter_context(Team("fedvox_side.py", setup))
    warm_up, trial = ours.run(setup.users), ours.run(setup.users)
    teams = {"fedvox": ours}
    if python:
        teams["pfl"] = fastest(stack, python, replace(setup, plain=True), warm_up, trial)
    if python and both_models:
        teams["pfl_with_fedvox_model"] = fastest(stack, python, setup, warm_up, trial)
    return teams


def fastest(stack: ExitStack, python: Path, setup: Setup, warm_up: Round, trial: Round) -> Team:
    """The pfl team that repeats fedvox's `trial` soonest. The others end."""
    seconds = {}
    for processes, threads in arrangements(setup.processes):
        arranged = replace(setup, processes=processes, threads=threads)
        team = stack.enter_context(Team("pfl_side.py", arranged, python))
        loss = team.run(setup.users, warm_up.kept).loss
        # With one model and one generator, the two engines must train alike. A GPU draws other dropout masks.
        if not (setup.plain or warm_up.gpu_mib or isclose(loss, warm_up.loss, rel_tol=1e-2)):
            sys.exit(f"pfl's loss with fedvox's model is {loss}, not {warm_up.loss}. Make them agree.")
        seconds[team] = team.run(setup.users, trial.kept).seconds
    best, *slower = sorted(seconds, key=seconds.__getitem__)
    for team in slower:
        team.close()
    return best


def alternate(teams: Teams, cohort: int, repeats: int) -> dict[Team, list[Round]]:
    """fedvox goes first in each precision, since the others repeat its dropped blocks."""
    rounds: dict[Team, list[Round]] = {team: [] for by_name in teams.values() for team in by_name.values()}
    for repeat in range(repeats):
        for precision, contestants in teams.items():
            kept = None
            for team in contestants.values():
                rounds[team].append(team.run(cohort, kept))
                kept = rounds[team][-1].kept
            times = ", ".join(f"{who} {rounds[team][-1].seconds:.2f} s" for who, team in contestants.items())
            output.say(f"round {repeat + 1}/{repeats} in {precision}: {times}")
    return rounds


def summarise(workload: Workload, team: Team, rounds: list[Round], limit: float) -> dict[str, Any]:
    speeds = [workload.audio_seconds(timed.kept) / timed.seconds for timed in rounds]
    useful = median(workload.useful_flops(timed.kept) / timed.seconds for timed in rounds) / 1e9
    summary = {
        "precision": team.setup.precision,
        "audio_seconds_per_second": median(speeds),
        "runs": speeds,
        "useful_gflops": useful,
        "matmul_share": useful / limit,
        "peak_memory_mib": team.peak_mib(),
        "processes": team.setup.processes,
        "threads": team.setup.threads,
        "last_loss": rounds[-1].loss,
    }
    if rounds[-1].gpu_mib:
        summary["peak_gpu_memory_mib"] = rounds[-1].gpu_mib
    return summary
