import pytest

from tests.pretrained import tiny_parakeet


@pytest.fixture(scope="package")
def seed(tmp_path_factory):
    return tiny_parakeet(tmp_path_factory.mktemp("parakeet") / "seed")
