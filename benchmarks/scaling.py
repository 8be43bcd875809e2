"""How a private round scales with workers, cohort and population, on the `words` workload.

Each comparison alternates its cases after a warm-up round and reports medians. Every case has processes
of its own, so its peak memory is its own. Workers have one thread unless a case's name says otherwise.
"""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import output
from teams import Round, Setup, Team

Measured = dict[str, dict[str, Any]]


def workers(base: Setup, repeats: int) -> dict[str, Any]:
    cases = {
        "one": base,
        "two": replace(base, processes=2),
        "one_with_two_threads": replace(base, threads=2),
    }
    measured = measure({name: (setup, base.users) for name, setup in cases.items()}, repeats)
    return {
        "speedup": ratio(measured, "seconds", "one", "two"),
        "speedup_of_threads": ratio(measured, "seconds", "one", "one_with_two_threads"),
    } | measured


def cohort(base: Setup, repeats: int) -> dict[str, Any]:
    """Both cases hold the same batches, so any difference in memory is the engine's."""
    setup = replace(base, processes=2)
    measured = measure({"small": (setup, base.users), "tenfold": (setup, 10 * base.users)}, repeats)
    return {
        "time_ratio": ratio(measured, "seconds", "tenfold", "small"),
        "memory_ratio": ratio(measured, "peak_memory_mib", "tenfold", "small"),
    } | measured


def population(base: Setup, repeats: int, large: int) -> dict[str, Any]:
    """Poisson cohorts vary in size, so the ratio is that of a user's time, beyond drawing the cohort."""
    sizes = {"small": 7000, "large": large}
    cases = {name: (replace(base, population=size), base.users) for name, size in sizes.items()}
    measured = measure(cases, repeats)
    return {"time_ratio": ratio(measured, "seconds_per_user_beyond_drawing", "large", "small")} | measured


def measure(cases: dict[str, tuple[Setup, int]], repeats: int) -> Measured:
    """Time cases of (setup, cohort)."""
    rounds: dict[str, list[Round]] = {name: [] for name in cases}
    with ExitStack() as stack:
        teams = {name: stack.enter_context(Team("fedvox_side.py", case[0])) for name, case in cases.items()}
        for team in teams.values():
            team.run(team.setup.users)
        for _ in range(repeats):
            for name, team in teams.items():
                rounds[name].append(team.run(cases[name][1]))
                output.say(f"{name}: {rounds[name][-1].seconds:.2f} s")
        return {name: summarise(team, rounds[name]) for name, team in teams.items()}


def summarise(team: Team, rounds: list[Round]) -> dict[str, Any]:
    return {
        "seconds": median(timed.seconds for timed in rounds),
        "drawing_seconds": median(timed.phases["drawing"] for timed in rounds),
        "seconds_per_user_beyond_drawing": median(
            (timed.seconds - timed.phases["drawing"]) / max(1, len(timed.kept)) for timed in rounds
        ),
        "peak_memory_mib": team.peak_mib(),
        "population": team.setup.population or len(rounds[0].kept),
        "users": [len(timed.kept) for timed in rounds],
        "runs": [timed.seconds for timed in rounds],
    }


def ratio(measured: Measured, key: str, numerator: str, denominator: str) -> float:
    return measured[numerator][key] / measured[denominator][key]


def main() -> None:
    parser = output.parser(__doc__)
    parser.add_argument("--repeats", type=output.positive, default=3, help="timed rounds of each case")
    parser.add_argument("--cohort", type=output.positive, default=24, help="users a round")
    parser.add_argument("--population", type=output.positive, default=7_000_000, help="the larger population")
    parser.add_argument("--only", choices=["workers", "cohort", "population"], help="make one comparison")
    arguments = parser.parse_args()
    base = Setup("words", arguments.cohort, processes=1, threads=1)
    comparisons = {
        "workers": workers,
        "cohort": cohort,
        "population": partial(population, large=arguments.population),
    }
    names = [arguments.only] if arguments.only else list(comparisons)
    results = {name: comparisons[name](base, arguments.repeats) for name in names}
    output.show(results, arguments.json)


if __name__ == "__main__":
    main()
