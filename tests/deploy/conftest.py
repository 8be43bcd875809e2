import pytest

from tests.deploy.helpers import stop_the_clock


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """That of the nodes in this process."""
    return stop_the_clock(monkeypatch)
