"""Each test module names in `RELEASE` the commit whose files it opens."""

import json
import shutil
from pathlib import Path

import pytest
import soundfile

from fedvox.audio.reading import read_audio
from fedvox.manifest.synthetic import FOLDER

STORED = Path(__file__).with_name("stored")


def read_as_released(path, offset, duration, channel):
    """Both releases decoded Opus with libsndfile, and only its samples give their weights and scores."""
    rate = soundfile.info(path).samplerate
    count = -1 if offset is None or duration is None else round(duration * rate)
    return soundfile.read(path, count, round((offset or 0) * rate), dtype="float32")


@pytest.fixture
def stored(request, tmp_path, monkeypatch):
    """A copy of the files that the release wrote, as the working directory."""
    monkeypatch.setattr("fedvox.audio.reading.read_mono", read_as_released)
    folder = shutil.copytree(STORED / request.module.RELEASE, tmp_path / "stored")
    for part in ("users", "dev"):  # The recordings are in the package, and so are not stored again.
        shutil.copy(FOLDER / f"audio/{part}-0.opus", folder)
    soundfile.write(folder / "clip.wav", read_audio(folder / "dev-0.opus", 0, 2), 16000)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def expected(request):
    """What the release gave."""
    return json.loads((STORED / request.module.RELEASE / "expected.json").read_text())
