"""A Flower app that runs recipe.yaml with the fedvox that is installed on each machine."""

from pathlib import Path

from fedvox.deploy.apps import client_app, server_app

RECIPE = Path(__file__).with_name("recipe.yaml")
server = server_app(RECIPE)
client = client_app(RECIPE)
