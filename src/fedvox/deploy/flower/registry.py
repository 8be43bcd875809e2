"""The nodes that a SuperLink knows, read from its database, which also works while it is down.

The table is private to Flower, whose version is pinned.
"""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from fedvox.errors import FedvoxError


def registered_nodes(database: Path) -> dict[bytes, bool]:
    """By each node's public key in PEM, whether its heartbeat is current."""
    if not database.is_file():
        return {}
    query = (
        "SELECT public_key, status = 'online' AND online_until > ? FROM node WHERE status != 'unregistered'"
    )
    try:
        with closing(sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'node'").fetchone():
                return {}  # The SuperLink is starting for the first time.
            return {key: bool(online) for key, online in connection.execute(query, [time.time()])}
    except sqlite3.Error as error:
        raise FedvoxError(f"Cannot read {database} ({error}). Run this as the folder's owner.") from None
