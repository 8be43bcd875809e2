"""What a run says of its privacy: privacy.json and the model card."""

import math
from dataclasses import replace
from typing import Any

from fedvox.data.synthetic import PREFIX
from fedvox.privacy.accounting import accountant_used, epsilon_of, rounded_up
from fedvox.runs.folder import FORMAT
from fedvox.runs.seeds import on_hub
from fedvox.runs.state import RunState
from fedvox.speech.settings import PRETRAINED

ADJACENCY = {"poisson": "add or remove one speaker", "fixed": "replace one speaker"}
TRUSTED = (
    "The server: whoever runs the training or can read its memory, its console or its private/ folder "
    "sees the data, the updates before noise and the key."
)
TRUSTED_DEPLOYED = (
    "The server, which sees each node's clipped sum, adds the noise and sends the nodes the code that they "
    "run; and each node, for its own speakers. No speaker may be on two nodes, and whether a node replies "
    "must not depend on its data."
)
NOT_COVERED = [
    "the data of a non-private seed model",
    "the dev set, whose scores and transcripts are published",
    "the tuning of hyperparameters, and other runs on the same speakers",
    "the population size and the alphabet or vocabulary, which are treated as public",
    "all that is in private/: training loss, norms before noise, realised cohorts, speaker ids and the key",
    "a person who appears under several speaker ids",
    "running time, file times and attacks on floating-point arithmetic",
]


def spent(state: RunState) -> float | None:
    """The epsilon of the rounds so far, with the seed's; None without a guarantee."""
    privacy = state.recipe.privacy
    if state.voided or privacy.delta is None:
        return None
    return epsilon_of(state.ledger.spends, privacy.delta, privacy.accountant)


def _without_sampling(state: RunState) -> float | None:
    """The epsilon against someone who knows every cohort: at worst, a speaker is in all of them."""
    privacy = state.recipe.privacy
    if state.voided or privacy.delta is None:
        return None
    spends = [replace(spend, cohort=spend.population) for spend in state.ledger.spends]
    epsilon = epsilon_of(spends, privacy.delta, privacy.accountant)
    return epsilon if math.isfinite(epsilon) else None


def statement(state: RunState, finished: bool) -> dict[str, Any]:
    privacy, plan, epsilon = state.recipe.privacy, state.plan, spent(state)
    seeds_secure = state.lineage.secure or not state.lineage.inherited
    secure = epsilon is not None and privacy.noise_seed is None and seeds_secure
    claims: dict[str, Any] = dict.fromkeys(
        ["delta", "accountant", "unit", "adjacency", "trusted", "not_covered"]
    )
    if epsilon is None or privacy.delta is None:
        summary = f"This run has no privacy guarantee: {state.voided}."
    else:
        claims = {
            "delta": privacy.delta,
            "accountant": accountant_used(state.ledger.spends, privacy.accountant, privacy.delta),
            "unit": "one speaker, with all of their recordings",
            "adjacency": ADJACENCY[privacy.sampling],
            "trusted": TRUSTED_DEPLOYED if state.recipe.deployed else TRUSTED,
            "not_covered": NOT_COVERED,
        }
        figures = f"epsilon {rounded_up(epsilon)} at delta {privacy.delta:g}"
        summary = f"Each speaker has differential privacy with {figures}."
        if not secure:
            summary = (
                "NOT SECURE: anyone with the privacy.noise_seed of this run or its seed can remove the "
                f"noise. With secret keys this run would have {figures}."
            )
    if state.canaries:
        summary = f"AUDIT: this run was trained with canaries, and its model is not for use. {summary}"
    return {
        "format": FORMAT,
        "summary": summary,
        "epsilon": epsilon,
        **({"epsilon_without_sampling": _without_sampling(state)} if state.recipe.deployed else {}),
        **claims,
        "secure": secure,
        "rounds": state.round,
        "finished": finished,
        "canaries": state.canaries,
        "sampling": plan.sampling if plan else None,
        "sampling_rate": plan.cohort / plan.population if plan else None,
        "cohort": plan.cohort if plan else None,
        "population": plan.population if plan else None,
        "noise_multiplier": plan.noise_multiplier if plan else 0.0,
        "sigma": plan.noise_multiplier / plan.cohort if plan else 0.0,
        "clip": privacy.clip,
        "adaptive_clip": _adaptive_clip(state),
        "clipping": privacy.clipping if privacy.clip else None,
        "parameters": state.parameters,
        "ledger": state.ledger.to_json(),
        "lineage": state.lineage.model_dump(),
    }


def _adaptive_clip(state: RunState) -> dict[str, Any] | None:
    """The bound follows from noised votes alone, so it may be published."""
    privacy, plan = state.recipe.privacy, state.plan
    if not (plan and privacy.quantile):
        return None
    return {
        "quantile": privacy.quantile,
        "clip": state.clip or privacy.clip,
        "delta_multiplier": plan.delta_multiplier,
        "vote_deviation": plan.vote_deviation,
    }


def model_card(state: RunState, privacy: dict[str, Any], objective: str) -> str:
    model, recipe = state.recipe.model, state.recipe
    library, use = "fedvox", "`fedvox transcribe FOLDER AUDIO`"
    if model.architecture == PRETRAINED:
        library, use = (
            "transformers",
            f"`transformers.pipeline` or {use}",
        )
    lines = [
        f"---\nlibrary_name: {library}\npipeline_tag: automatic-speech-recognition\n---\n",
        "# A speech recogniser trained with fedvox\n",
        f"A {objective} model for 16 kHz audio, after {state.round:,} rounds of {recipe.mode} training of "
        f"{state.parameters:,} parameters. Use it with {use}.\n",
    ]
    if recipe.init and on_hub(recipe.init):
        lines.append(f"It started from `{recipe.init}`, whose licence and credit carry over.\n")
    if model.language:
        lines.append(f"It was trained for the language `{model.language}`.\n")
    if model.vocabulary:
        lines.append(f"It writes only these words: {', '.join(model.vocabulary)}.\n")
    if recipe.data.train.startswith(PREFIX):
        lines.append("This run trained on synthetic speech.\n")
    if state.evaluation:
        kind = "synthetic " * str(recipe.data.dev).startswith(PREFIX)
        score = state.evaluation
        lines.append(
            f"Its WER is {score['wer']:.1f}% on the {score['utterances']:,} {kind}utterances "
            f"of the dev set, with the {score.get('normaliser', 'basic')} normaliser.\n"
        )
    lines += ["## Privacy\n", privacy["summary"] + "\n"]
    if privacy["epsilon"] is not None:
        counted, set_aside = (
            sum(spend.rounds for spend in spends)
            for spends in (state.lineage.inherited, state.lineage.set_aside)
        )
        if unsampled := privacy.get("epsilon_without_sampling"):
            lines.append(f"- If reply times reveal who took part: epsilon {rounded_up(unsampled)}.")
        lines += [
            f"- Unit: {privacy['unit']}.",
            f"- Adjacency: {privacy['adjacency']}.",
            f"- Sampling: {privacy['sampling']}, a cohort of {privacy['cohort']:,} "
            f"from {privacy['population']:,}.",
            f"- Noise: Gaussian, multiplier {privacy['noise_multiplier']:.5g}, "
            f"on deltas clipped to {privacy['clip']:g}"
            + (
                " at first. The multiplier also covers the votes that adapt the bound."
                if privacy["adaptive_clip"]
                else "."
            ),
            f"- Accountant: {privacy['accountant'].upper()}. "
            "Epsilon is that of the rounds trained, not extrapolated.",
            f"- Rounds of private seeds counted: {counted:,}. "
            f"Declared to be on other speakers: {set_aside:,}.",
            f"- Overlap of the users with the seed's speakers: {state.lineage.seed_overlap}.",
            f"- Trusted: {privacy['trusted']}\n",
            "Not covered:\n",
            *(f"- {item}" for item in privacy["not_covered"]),
        ]
    return "\n".join(lines) + "\n"
