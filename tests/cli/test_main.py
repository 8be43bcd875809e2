import tomllib
from pathlib import Path

from tests.command import fedvox


def test_the_version_is_the_packages():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert fedvox("--version").stdout == f"fedvox {project['version']}\n"
