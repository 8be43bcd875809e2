import pytest

import fedvox
from tests.builders import tiny_recipe


@pytest.fixture(scope="session")
def private_run(tmp_path_factory):
    """A finished run with noise. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("private")
    return fedvox.train(tiny_recipe(folder), out=folder / "run").path
