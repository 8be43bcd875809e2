"""The two functions that a deployment folder's app.py imports. Stored folders need them under this name."""

from fedvox.deploy.flower.apps import client_app, server_app

__all__ = ["client_app", "server_app"]
