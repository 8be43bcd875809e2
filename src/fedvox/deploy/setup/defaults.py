"""A deployment's defaults, apart so that `--help` can show them without torch."""

LOOPBACK = "127.0.0.1"
PORT = 9092  # that nodes on other machines connect to
LINK_PORT = 9093  # the SuperLink's own
NODE_PORT = 9094  # a SuperNode's own
TIMEOUT = 600.0  # seconds
