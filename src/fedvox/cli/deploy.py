"""The commands that run a recipe across machines."""

from pathlib import Path
from typing import Annotated, Any

import typer

import fedvox
from fedvox.cli.output import Json, Overwrite, show
from fedvox.cli.status import EXIT_CODES, show_status
from fedvox.cli.training import Overrides, RecipeName, overrides_of, show_run
from fedvox.deploy.setup.defaults import LINK_PORT, LOOPBACK, PORT, TIMEOUT

app = typer.Typer()

Timeout = Annotated[
    float | None,
    typer.Option(help=f"Seconds to wait for a node. By default {TIMEOUT:g}, or more for a long deadline."),
]
Folder = Annotated[Path, typer.Argument(help="The folder that `fedvox deploy` wrote.")]


@app.command()
def deploy(
    recipe: RecipeName,
    overrides: Overrides = None,
    *,
    out: Annotated[Path, typer.Option(help="The folder to write, on the server. The run goes in its run/.")],
    nodes: Annotated[int, typer.Option(help="How many nodes the first round waits for.")],
    host: Annotated[str, typer.Option(help="The server's name or address, as nodes reach it.")] = LOOPBACK,
    listen: Annotated[
        str | None, typer.Option(help="The address to bind, if --host is not a local address.")
    ] = None,
    port: Annotated[int, typer.Option(help="The port that nodes on other machines connect to.")] = PORT,
    link_port: Annotated[int, typer.Option(help="The SuperLink's own port, on loopback.")] = LINK_PORT,
    timeout: Timeout = None,
    node_speakers: Annotated[
        int | None, typer.Option(help="The most speakers on a node. By default twice an even share.")
    ] = None,
    fewest_nodes: Annotated[
        int | None, typer.Option(help="With noise at the nodes: the fewest in an attempt. By default half.")
    ] = None,
    deadline: Annotated[
        float | None,
        typer.Option(
            help="With noise at the nodes: the seconds after which all reply. By default it follows from "
            "--node-speakers and the recipe's batches."
        ),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a recipe's deployment, and print the commands for the server and the nodes.

    The nodes add a private recipe's noise. Add privacy.noise_at=server to trust the server with it.
    """
    network: dict[str, Any] = {"host": host, "listen": listen, "port": port, "link_port": link_port}
    limits: dict[str, Any] = {"nodes": nodes, "timeout": timeout, "node_speakers": node_speakers}
    limits |= {"fewest_nodes": fewest_nodes, "deadline": deadline}
    commands = fedvox.deploy(
        recipe, overrides_of(overrides), out=out, overwrite=overwrite, **network, **limits
    )
    steps = ("\n".join([f"# {where}", *lines]) for where, lines in commands.items())
    show({"commands": commands}, "\n\n".join(steps), as_json)


@app.command()
def serve(deployment: Folder, as_json: Json = False) -> None:
    """Run a deployment's server until its run is finished. The same command again resumes."""
    show_run(fedvox.serve(deployment), as_json)


@app.command(epilog=EXIT_CODES)
def status(deployment: Folder, as_json: Json = False) -> None:
    """Show a deployment's nodes, round, time left, budget and last fault."""
    show_status(lambda: fedvox.status(deployment), as_json)


@app.command()
def tryout(
    recipe: RecipeName,
    overrides: Overrides = None,
    *,
    out: Annotated[Path, typer.Option(help="The run folder.")],
    nodes: Annotated[int, typer.Option(help="Nodes that share the speakers of data.train.")] = 3,
    timeout: Timeout = None,
    deadline: Annotated[
        float | None,
        typer.Option(
            help="With noise at the nodes: the seconds after which all reply. By default, measured."
        ),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train with a whole Flower federation on this machine's loopback. The same command again resumes."""
    run = fedvox.tryout(
        recipe,
        overrides_of(overrides),
        out=out,
        nodes=nodes,
        timeout=timeout,
        deadline=deadline,
        overwrite=overwrite,
    )
    show_run(run, as_json)
