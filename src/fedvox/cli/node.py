"""`fedvox node`: what the operator of a node runs."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fedvox
from fedvox.cli.output import Json, show
from fedvox.cli.status import EXIT_CODES, show_status
from fedvox.deploy.setup.defaults import NODE_FOLDER
from fedvox.privacy.accounting.epsilon import rounded_up

if TYPE_CHECKING:
    from fedvox.api.node import Pinned

app = typer.Typer(help="Run a node of a deployment, and keep its terms and its ledger.", no_args_is_help=True)

Home = Annotated[
    Path | None,
    typer.Option(
        help="The folder of the node's keys, pinned terms and attempts. By default $FEDVOX_HOME/node, or "
        f"{NODE_FOLDER}."
    ),
]


@app.command()
def start(
    folder: Annotated[Path, typer.Argument(help="A copy of the deployment's folder node/.")],
    manifest: Annotated[Path, typer.Option(help="This node's speakers.")],
    server: Annotated[str, typer.Option(help="Where the server is.", metavar="HOST:PORT")],
    key: Annotated[
        Path | None, typer.Option(help="Another private key than the one that `node identity` has made.")
    ] = None,
    home: Home = None,
) -> None:
    """Check this node's data, connect, and train until stopped. It runs no code from the server."""
    fedvox.node.start(folder, manifest=manifest, key=key, server=server, home=home)


@app.command()
def identity(home: Home = None, as_json: Json = False) -> None:
    """Print this node's line for the roster. The first time, this makes the node's keys."""
    public = fedvox.node.identity(home=home)
    show({"identity": public}, public, as_json)


@app.command()
def pin(
    terms: Annotated[Path, typer.Argument(help="The terms.json that the operators have agreed on.")],
    roster: Annotated[Path, typer.Option(help="Every node's identity, a line each, from its own operator.")],
    epsilon: Annotated[
        float | None,
        typer.Option(help="The most to spend over all runs. Nothing else raises an earlier limit."),
    ] = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Pin the terms and the roster. The node then refuses all others, and keeps its ledger."""
    _show_policy(fedvox.node.pin(terms, roster=roster, epsilon=epsilon, home=home), as_json)


@app.command()
def terms(home: Home = None, as_json: Json = False) -> None:
    """Show the pinned terms, and the fingerprint to compare with the other operators."""
    _show_policy(fedvox.node.terms(home=home), as_json)


@app.command()
def spent(home: Home = None, as_json: Json = False) -> None:
    """Show what this node's attempts have cost a speaker. `fedvox budget show` has their other runs too."""
    from fedvox.deploy.node.attempts import LATE

    result, lines = fedvox.node.spent(home=home), [LATE]
    if result.epsilon is not None and result.epsilon_without_sampling is not None:
        lines = [
            f"Spent: epsilon {rounded_up(result.epsilon)} of the pinned {result.pinned_epsilon:g}, at delta "
            f"{result.delta:g}.",
            f"Without sampling: epsilon {rounded_up(result.epsilon_without_sampling)}.",
        ]
    lines += [f"Run {run}: {count:,} attempts" for run, count in result.attempts.items()]
    show(asdict(result), "\n".join(lines), as_json)


@app.command(epilog=EXIT_CODES)
def status(home: Home = None, as_json: Json = False) -> None:
    """Show this node's state, round, time left, budget and last fault, and its own held-out score."""
    from fedvox.deploy.status import node_status  # `fedvox.node` imports torch, and monitors call this often.

    show_status(lambda: node_status(home=home), as_json)


def _show_policy(pinned: "Pinned", as_json: bool) -> None:
    """The server has written the terms, so only checked figures and quoted text reach the terminal."""
    from fedvox.deploy.policy import PrivacyPolicy
    from fedvox.runs.statement import UNITS

    policy = PrivacyPolicy.model_validate(pinned.terms)
    privacy, cohort, held_out = policy.privacy, policy.recipe["cohort"], policy.held_out
    clip = f"{policy.largest_clip:g}"
    if privacy.quantile:
        clip = f"adaptive, with a share of {privacy.quantile_share:g} for its votes"
    sampling = "none: every speaker is in every round"
    if cohort != "all":
        sampling = f"each speaker with probability {cohort:,} / {privacy.population:,}"
    lines = [
        f"Budget:      epsilon {pinned.epsilon:g} at delta {policy.delta:g}, over all of this node's runs",
        f"Protects:    {UNITS[privacy.unit]}",
        f"A run:       {policy.rounds:,} attempts, with a noise multiplier of {policy.noise_multiplier:g}",
        f"Sampling:    {sampling}",
        *[f"Held out:    {held_out:.0%} of the speakers, who are scored and never train"] * bool(held_out),
        f"Clipping:    {clip}",
        f"Nodes:       at least {policy.fewest_nodes} an attempt, of which {privacy.colluders} may collude "
        "with the server",
        f"Replies:     after {policy.deadline:g} s, in {policy.word_bits}-bit words at a scale of "
        f"{policy.scale:,}",
        f"Speakers:    at most {policy.most_speakers:,} on a node, with {policy.speaker_seconds:.3g} s each",
        f"Code:        model {policy.recipe.get('model.architecture')!r}, clipping rule {privacy.clipping!r}",
        "Roster:      " + "\n             ".join(pinned.roster),
        f"Fingerprint: {pinned.fingerprint}",
        "Compare the fingerprint with every other operator, and not through the server. --json has the "
        "whole recipe.",
    ]
    show(asdict(pinned), "\n".join(lines), as_json)
