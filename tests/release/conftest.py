import json
import shutil

import pytest

from tests.release.make_stored import STORED, add_audio


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the files that the release wrote, as the working directory."""
    folder = shutil.copytree(STORED, tmp_path / "stored")
    add_audio(folder)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def expected():
    """What the release gave."""
    return json.loads((STORED / "expected.json").read_text())
