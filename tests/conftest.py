import html
import os
from pathlib import Path

import pytest

# Before torch loads. Tests compare runs bit for bit, and the number of threads changes rounding.
os.environ["OMP_NUM_THREADS"] = "1"

# Folders of tests. test_crashes.py compares its pages with those of other processes, so it draws.
UNDRAWN = {"deploy", "labelling", "mechanism", "recipe", "release", "runs", "training", "whisper"}


def pytest_configure():
    from fedvox.allocator import collect_garbage_less_often

    collect_garbage_less_often()


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keep the tests, and the processes that they start, out of the user's feature cache."""
    os.environ["FEDVOX_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def _ledger_of_shared_fixtures(tmp_path_factory):
    os.environ["FEDVOX_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module", autouse=True)
def _charts_as_text(request):
    """Drawing takes a quarter of a tiny run. Modules that are about something else get each chart's data."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name in UNDRAWN and request.path.name != "test_crashes.py":
            patch.setattr("fedvox.reports.charts.Chart.svg", lambda chart: html.escape(repr(chart)))
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory):
    """Each test has a ledger of people to itself."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDVOX_HOME", str(folder := tmp_path_factory.mktemp("home")))
        yield folder


@pytest.fixture(scope="session", params=["ctc", "whisper", pytest.param("parakeet", marks=pytest.mark.slow)])
def pretrained_seed(request, tmp_path_factory):
    """The folder of a tiny Hugging Face model of each pretrained family."""
    from tests.pretrained import SEEDS

    return SEEDS[request.param](tmp_path_factory.mktemp("seed") / "model")


@pytest.fixture(scope="session")
def teacher(tmp_path_factory):
    """The folder of a tiny model whose labels are kept at a `min_confidence` of 0."""
    from tests.pretrained import tiny_teacher

    return tiny_teacher(tmp_path_factory.mktemp("models") / "teacher")


@pytest.fixture(scope="session")
def speech():
    """The folder of real recordings, which are not part of the repository."""
    if not os.environ.get("FEDVOX_TEST_SPEECH"):
        pytest.skip("set FEDVOX_TEST_SPEECH to a folder of real speech")
    return Path(os.environ["FEDVOX_TEST_SPEECH"])
