"""A deployment's defaults, apart so that `--help` can show them without torch."""

from pathlib import Path

LOOPBACK = "127.0.0.1"
PORT = 9092  # that nodes on other machines connect to
LINK_PORT = 9093  # the SuperLink's own
TIMEOUT = 600.0  # seconds; more if the deadline needs it
SHORTEST_DEADLINE = 60.0  # seconds; the default is longer for many speakers or large batches
NODE_FOLDER = Path("~/.local/share/fedvox/node")  # unless FEDVOX_HOME is set. It outlives any deployment.
