"""The Flower apps. A deployment's app.py calls these two functions, so their names and arguments stay."""

import logging
import sys
from pathlib import Path
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.utils import get_flwr_home

from fedvox.errors import FedvoxError, log


def server_app(recipe_file: Path) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        from fedvox.deploy.activity import Activity
        from fedvox.deploy.flower.grid import GridNodes
        from fedvox.deploy.server.kind import Deployed, run_deployed
        from fedvox.deploy.settings import RunOptions
        from fedvox.recipe.loading import load_recipe
        from fedvox.runs.folder import RunFolder
        from fedvox.runs.results import Run

        _log_to_console()
        config: dict[str, Any] = {key.replace("-", "_"): value for key, value in context.run_config.items()}
        folder, options = RunFolder(config.pop("run")), RunOptions(**config)
        activity = Activity(get_flwr_home())  # the deployment's server/
        try:
            nodes = GridNodes(grid, options.nodes, config["timeout"])
            run_deployed(load_recipe(recipe_file), folder, Deployed(nodes, options, activity))
        except FedvoxError as error:
            log.error(f"Error: {error}")
            raise
        finished = Run.open(folder.path)
        # One message, because a try-out relays only its first line and then prints the result itself.
        where = f"The model and report.html are in {folder.path}."
        log.info("\n".join(["The run has finished.", finished.privacy["summary"], where, finished.verdict]))

    return app


def client_app(recipe_file: Path) -> ClientApp:
    """Flower requires one, and only `flower-supernode` runs it. It declines, and both sides learn why."""
    app = ClientApp()

    def reply(message: Message, context: Context) -> Message:
        from fedvox.deploy.flower.messages import answering
        from fedvox.deploy.protocol import Status

        _log_to_console()
        log.error("A SuperNode cannot take part. Stop it, and run `fedvox node start` with the same key.")
        return Message(answering(lambda *_: (Status.SUPERNODE, b""))(message.content), reply_to=message)

    app.query()(reply)
    app.train()(reply)
    return app


def _log_to_console() -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("fedvox: %(message)s"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
