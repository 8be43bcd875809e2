import pytest

from fedvox.deploy.server import kind
from fedvox.experiments import reported_run
from tests.deploy.helpers import stop_the_clock


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """That of the nodes in this process."""
    return stop_the_clock(monkeypatch)


@pytest.fixture(autouse=True)
def _no_reports(monkeypatch):
    """They would take a third of each run's time."""
    for module in (kind, reported_run):
        monkeypatch.setattr(module, "write_run_reports", lambda _: None)
