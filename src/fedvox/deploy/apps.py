"""The Flower apps. A deployment's app.py calls these two functions, so their names and arguments stay."""

import logging
import sys
from functools import partial
from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from fedvox.errors import FedvoxError

log = logging.getLogger("fedvox")


def server_app(recipe_file: Path) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        from fedvox.deploy.nodes import GridNodes
        from fedvox.deploy.server import DeployedTrainer
        from fedvox.deploy.settings import deployable
        from fedvox.report.pages import write_run_reports
        from fedvox.runs.folder import RunFolder
        from fedvox.runs.loop import Progress
        from fedvox.runs.recipe_files import load_recipe
        from fedvox.runs.training import run

        _log_to_console()
        config = context.run_config
        nodes = GridNodes(grid, int(config["nodes"]), float(config["timeout"]))
        kind = partial(DeployedTrainer, nodes=nodes, node_speakers=int(config["node-speakers"]))
        folder = RunFolder(str(config["run"]))

        def progress(now: Progress) -> None:
            log.info(now if now.round == now.scored else f"round {now.round}/{now.rounds}")

        try:
            run(deployable(load_recipe(recipe_file)), folder, write_run_reports, progress, kind)
        except FedvoxError as error:
            log.error(f"Error: {error}")
            raise
        log.info(f"The model and report.html are in {folder.path}.")

    return app


def client_app(recipe_file: Path) -> ClientApp:
    app = ClientApp()

    def reply(message: Message, context: Context) -> Message:
        from fedvox.deploy.messages import read_order, reply_content
        from fedvox.deploy.node import answer
        from fedvox.runs.recipe_files import load_recipe

        _log_to_console()
        found = answer(load_recipe(recipe_file), context.node_config, *read_order(message.content))
        return Message(reply_content(*found), reply_to=message)

    app.query()(reply)
    app.train()(reply)
    return app


def _log_to_console() -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("fedvox: %(message)s"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
