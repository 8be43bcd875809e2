"""`fedvox node`: what the operator of a node runs."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fedvox
from fedvox.cli.output import Json, show
from fedvox.deploy.setup.defaults import HOME
from fedvox.privacy.accounting.epsilon import rounded_up

if TYPE_CHECKING:
    from fedvox.api.node import Pinned

app = typer.Typer(help="Run a node of a deployment, and keep its terms and its ledger.", no_args_is_help=True)

Home = Annotated[Path, typer.Option(help="The folder of the node's identity, pinned terms and ledger.")]


@app.command()
def start(
    folder: Annotated[Path, typer.Argument(help="A copy of the deployment's folder node/.")],
    manifest: Annotated[Path, typer.Option(help="This node's speakers.")],
    key: Annotated[Path, typer.Option(help="The private key whose .pub the server has registered.")],
    server: Annotated[str, typer.Option(help="Where the server is.", metavar="HOST:PORT")],
    home: Home = HOME,
) -> None:
    """Check this node's data, connect, and train until stopped. It runs no code from the server."""
    fedvox.node.start(folder, manifest=manifest, key=key, server=server, home=home)


@app.command()
def identity(home: Home = HOME, as_json: Json = False) -> None:
    """Print this node's line for the roster. The first time, this makes the identity."""
    public = fedvox.node.identity(home=home)
    show({"identity": public}, public, as_json)


@app.command()
def pin(
    terms: Annotated[Path, typer.Argument(help="The terms.json that the operators have agreed on.")],
    roster: Annotated[Path, typer.Option(help="Every node's identity, a line each, from its own operator.")],
    epsilon: Annotated[
        float | None, typer.Option(help="The most to spend over all runs. By default the terms' own.")
    ] = None,
    home: Home = HOME,
    as_json: Json = False,
) -> None:
    """Pin the terms and the roster. The node then refuses all others, and keeps its ledger."""
    _show_pin(fedvox.node.pin(terms, roster=roster, epsilon=epsilon, home=home), as_json)


@app.command()
def terms(home: Home = HOME, as_json: Json = False) -> None:
    """Show the pinned terms, and the fingerprint to compare with the other operators."""
    _show_pin(fedvox.node.terms(home=home), as_json)


@app.command()
def spent(home: Home = HOME, as_json: Json = False) -> None:
    """Show what this node's speakers have spent, over all runs."""
    result = fedvox.node.spent(home=home)
    lines = [
        f"Spent: epsilon {rounded_up(result.epsilon)} of the pinned {result.pinned_epsilon:g}, at delta "
        f"{result.delta:g}.",
        f"Without sampling: epsilon {rounded_up(result.epsilon_without_sampling)}.",
        *(f"Run {run}: {count:,} attempts" for run, count in result.attempts.items()),
    ]
    if result.overruns:
        lines.append(
            f"Late replies: {result.overruns:,}. Only the epsilon without sampling can be relied on."
        )
    show(asdict(result), "\n".join(lines), as_json)


def _show_pin(pinned: "Pinned", as_json: bool) -> None:
    terms, recipe = pinned.terms, pinned.terms["recipe"]
    adaptive = recipe["privacy.quantile"] is not None
    clip = (
        f"adaptive, with a share of {recipe['privacy.quantile_share']:g} for its votes"
        if adaptive
        else f"{terms['largest_clip']:g}"
    )
    lines = [
        f"Budget:      epsilon {pinned.epsilon:g} at delta {recipe['privacy.delta']:g}, over all of this "
        "node's runs",
        f"A run:       {terms['rounds']:,} attempts, with a noise multiplier of "
        f"{terms['noise_multiplier']:g}",
        f"Sampling:    each speaker with probability {recipe['cohort']:,} / {recipe['privacy.population']:,}",
        f"Clipping:    {clip}",
        f"Nodes:       at least {terms['fewest_nodes']} an attempt, of which {recipe['privacy.colluders']} "
        "may collude with the server",
        f"Replies:     after {terms['deadline']:g} s, in {terms['word_bits']}-bit words at a scale of "
        f"{terms['scale']:,}",
        f"Code:        model {recipe['model.architecture']}, clipping rule {recipe['privacy.clipping']}",
        "Roster:      " + "\n             ".join(pinned.roster),
        f"Fingerprint: {pinned.fingerprint}",
        "Compare the fingerprint with every other operator, and not through the server. --json has the "
        "whole recipe.",
    ]
    show(asdict(pinned), "\n".join(lines), as_json)
