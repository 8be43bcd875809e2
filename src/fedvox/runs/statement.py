"""A run's privacy statement, privacy.json."""

import math
from collections.abc import Sequence
from typing import Any

from fedvox.privacy.accounting.epsilon import (
    accountant_used,
    epsilon_of,
    epsilon_without_sampling,
    rounded_up,
)
from fedvox.privacy.ledger import Spend, union
from fedvox.privacy.plan import PLANS, plan_of
from fedvox.runs.checkpoint import RunState, Spending
from fedvox.runs.folder import FORMAT
from fedvox.runs.specification import RunSpec

TRUSTED = (
    "The server, and whoever runs the training or can read its memory, its console or its private/ folder. "
    "They see the data, the updates before noise and the key."
)
TRUSTED_DEPLOYED = (
    "The server, which sees each node's clipped sum and adds the noise; and each node, for its own speakers. "
    "No speaker may be on two nodes, and whether a node replies must not depend on its data."
)
TRUSTED_NODES = (
    "Each node, for its own speakers. The server is not trusted: it may be dishonest, and may collude with "
    "up to {colluders} of the nodes, whose own speakers are then not protected. No speaker may be on two "
    "nodes. The protocol is fedvox's own, and has had no outside review."
)
_RARE = ("untraced", "foreign")  # keys of a lineage that a statement has only if they are set
UNITS = {
    "person": "one speaker, with all of their recordings",
    "id": "one speaker id, with all of its recordings, which may be less than all of a person's speech",
}
NOT_COVERED = [
    "the people in the data of a seed model that was not trained privately",
    "the speakers of the dev set, whose overall scores are published without noise",
    "other runs on the same speakers that had no secret noise, which `fedvox budget show` names",
    "runs that the ledger of people lacks, because they used another ledger, or because it was deleted or "
    "restored from a backup",
    "a person who has several speaker ids in one run, or who returns with new recordings under a new id or "
    "corpus name",
    "other people who can be heard in a speaker's recordings",
    "all that is in the folder private/, such as the speakers' ids, figures from before the noise, and the "
    "secret key",
    "the recipe, with any population, alphabet or vocabulary that it states, and the language that the "
    "speakers share, which are published as they are",
    "the total over all runs, which shows how much the most used speaker has spent, and not who that is",
    "whether the run starts or stops: its checks of the data and of the budgets, and its stop when most "
    "updates fail, have no noise",
    "what can be learnt from running time, from file times, or from the computer's rounding of numbers",
]
NOT_COVERED_LABELS = [
    "the data of a teacher that was not trained privately, and the teachers' names, which are published",
]
NOT_COVERED_PUBLIC = ["the speakers of data.public, who are trained on without noise"]
_SITES_OWN_RUNS = "a site's other runs: `fedvox budget show` at the site gives its speakers' totals"
NOT_COVERED_NODES = [
    _SITES_OWN_RUNS,
    "the nodes' check of their data, which decides whether they join and how soon",
    "a node that crashes or runs out of memory during an attempt",
    "a node whose ledger has been rolled back or copied",
    "a node that has replied after the deadline: it then answers no more, and states no epsilon",
    "a false statement by a dishonest server: `fedvox node spent` gives each operator the figure that counts",
]
NOT_COVERED_DEPLOYED = [
    _SITES_OWN_RUNS,
    "the nodes' check of their data, and their word that most of their updates fail, which the server gets "
    "without noise and which decide whether a node takes part",
]


def epsilon_spent(spec: RunSpec, spent: Spending, with_sampling: bool = True) -> float | None:
    """The epsilon of the rounds so far, with the seed model's; None without a guarantee.

    Where nodes add the noise it is the largest of their ledgers, which hold their other runs too.
    """
    ledgers = spent.node_ledgers.values()
    records = {(*union(spent.ledger.inherited, each), *spent.ledger.counts) for each in ledgers} or {
        spent.ledger.spends
    }
    epsilons = [_epsilon(spec, spends, with_sampling) for spends in records]
    if spent.held_out:
        epsilons.append(spent.held_out.epsilon or math.inf)
    return max(epsilons) if all(map(math.isfinite, epsilons)) and not spent.late_nodes else None


def _epsilon(spec: RunSpec, spends: Sequence[Spend], with_sampling: bool = True) -> float:
    privacy = spec.recipe.privacy
    if spec.no_guarantee_reason or privacy.delta is None:
        return math.inf
    return (epsilon_of if with_sampling else epsilon_without_sampling)(
        spends, privacy.delta, privacy.accountant
    )


def statement(spec: RunSpec, state: RunState, finished: bool) -> dict[str, Any]:
    spent = state.spent
    privacy, plan, epsilon = spec.recipe.privacy, spec.plan, epsilon_spent(spec, spent)
    trusted, not_covered, who_learns_cohorts = _trust(spec)
    unsampled = epsilon_spent(spec, spent, with_sampling=False) if who_learns_cohorts else None
    total = None if epsilon is None else max(epsilon, spec.total_epsilon or 0)
    seeds_secure = spec.lineage.secure or not spec.lineage.inherited
    secure = epsilon is not None and privacy.noise_seed is None and seeds_secure
    claims: dict[str, Any] = dict.fromkeys(
        ["delta", "accountant", "unit", "adjacency", "trusted", "not_covered"]
    )
    if spent.late_nodes:
        summary = _late_nodes(spec, spent)
    elif epsilon is None or privacy.delta is None:
        summary = f"This run has no privacy guarantee: {spec.no_guarantee_reason}."
    else:
        claims = {
            "delta": privacy.delta,
            "accountant": accountant_used(spent.ledger.spends, privacy.accountant, privacy.delta),
            "unit": UNITS[privacy.unit],
            "adjacency": PLANS[privacy.sampling].adjacency,
            "trusted": trusted,
            "not_covered": NOT_COVERED
            + not_covered
            + NOT_COVERED_LABELS * bool(spec.labelled_by)
            + NOT_COVERED_PUBLIC * bool(spec.recipe.data.public),
        }
        figures = f"epsilon {rounded_up(epsilon)} at delta {privacy.delta:g}"
        unit = "speaker" if privacy.unit == "person" else "speaker id"
        summary = f"Each {unit} has differential privacy with {figures}."
        if not secure:
            summary = (
                "NOT SECURE: anyone with the privacy.noise_seed of this run or its seed model can remove the "
                f"noise. With secret keys this run would have {figures}."
            )
        if total is not None and (not spec.recipe.deployed or spec.total_epsilon is not None):
            summary += f" Over all runs, the largest total of any person in it is {rounded_up(total)}."
        if spec.lineage.set_aside:
            summary += " The earlier models were trained on other people, and state their guarantee."
        if trusted == TRUSTED_DEPLOYED:
            summary += (
                " The server is trusted (privacy.noise_at=server): it sees each node's sum before noise."
            )
        if spent.voided_attempts:
            summary += f" Voided attempts, which took no step: {spent.voided_attempts:,} of {state.round:,}."
        if unsampled and plan and plan.cohort < plan.population:
            summary += (
                f" {who_learns_cohorts}, only the epsilon without sampling holds: {rounded_up(unsampled)}."
            )
    return {
        "format": FORMAT,
        "summary": spec.purpose.warning + summary,
        "epsilon": epsilon,
        "total_epsilon": total,
        **({"epsilon_without_sampling": unsampled} if who_learns_cohorts else {}),
        **claims,
        "secure": secure,
        "rounds": state.round,
        "finished": finished,
        "canaries": 0,
        **spec.purpose.settings,
        "sampling": plan.sampling if plan else None,
        "sampling_rate": plan.cohort / plan.population if plan else None,
        "cohort": plan.cohort if plan else None,
        "population": plan.population if plan else None,
        "noise_multiplier": plan.noise_multiplier if plan else 0.0,
        "sigma": plan.noise_multiplier / plan.cohort if plan else 0.0,
        "bands": plan.bands if plan else 1,
        "noise_at": plan_of(plan).noise_at if plan else "server",
        **_node_noise(spec, spent),
        **_held_out(spec, spent),
        "clip": privacy.clip,
        "adaptive_clip": _adaptive_clip(spec, spent),
        "clipping": privacy.clipping if privacy.clip else None,
        "parameters": spec.parameters,
        **({"labelled_by": spec.labelled_by} if spec.labelled_by else {}),
        "licences": spec.licences,
        "ledger": spent.ledger.to_json(),
        "lineage": spec.lineage.model_dump(exclude={key for key in _RARE if not getattr(spec.lineage, key)}),
    }


def _trust(spec: RunSpec) -> tuple[str, list[str], str]:
    """Who is trusted, what else is not covered, and against whom sampling may not count."""
    privacy, deployed = spec.recipe.privacy, spec.recipe.deployed
    if deployed and spec.plan and plan_of(spec.plan).noise_at == "nodes":
        trusted = TRUSTED_NODES.format(colluders=privacy.colluders)
        return trusted, NOT_COVERED_NODES, "Against someone who learns the cohorts"
    if deployed:
        return (
            TRUSTED_DEPLOYED,
            NOT_COVERED_DEPLOYED,
            "Against the nodes, which can see how long a round takes",
        )
    return TRUSTED, [], "Against someone who learns the cohorts" * bool(spec.plan and spec.plan.bands > 1)


def _node_noise(spec: RunSpec, spent: Spending) -> dict[str, Any]:
    if not (spec.plan and spec.plan.nodes):
        return {}
    ledgers = [
        {
            "identity": identity,
            "epsilon": None if identity in spent.late_nodes else _epsilon(spec, spends),
            "attempts": sum(each.rounds for each in spends if each.run == spec.plan.run),
        }
        for identity, spends in sorted(spent.node_ledgers.items())
    ]
    counts = {"nodes": spec.plan.nodes, "colluders": spec.plan.colluders}
    faults = {"voided_attempts": spent.voided_attempts, "late_nodes": list(spent.late_nodes)}
    return counts | {"node_ledgers": ledgers} | faults


def _late_nodes(spec: RunSpec, spent: Spending) -> str:
    names = ", ".join(identity[:12] for identity in spent.late_nodes)
    summary = (
        f"This run has no privacy guarantee for the speakers of these nodes, which were late: {names}. A "
        "reply after the deadline can show who is on a node."
    )
    ledgers = {node: spends for node, spends in spent.node_ledgers.items() if node not in spent.late_nodes}
    others = spent.model_copy(update={"node_ledgers": ledgers, "late_nodes": ()})
    if ledgers and (epsilon := epsilon_spent(spec, others)) is not None:
        summary += f" The other nodes' speakers have epsilon {rounded_up(epsilon)}."
    return summary


def _held_out(spec: RunSpec, spent: Spending) -> dict[str, Any]:
    if not (release := spent.held_out):
        return {}
    facts = {
        "share": spec.recipe.data.held_out,
        "epsilon": None if spent.late_nodes else release.epsilon,
        "noise_multiplier": release.noise_multiplier,
        "starts_as_seed_model": spec.starts_as_seed_model,
        "synthetic": spec.purpose.synthetic,
    }
    return {"held_out": facts | release.score}


def _adaptive_clip(spec: RunSpec, spent: Spending) -> dict[str, Any] | None:
    """The bound follows from noised votes alone, so it may be published."""
    privacy, plan = spec.recipe.privacy, spec.plan
    if not (plan and privacy.quantile):
        return None
    return {
        "quantile": privacy.quantile,
        "clip": spent.clip or privacy.clip,
        "delta_multiplier": plan.delta_multiplier,
        "vote_deviation": plan.vote_deviation,
    }
