"""The package as users get it: installed elsewhere, with the dependencies of the tests' environment."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip"]


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository, so that what .gitignore hides is missing, as from a clone."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *command)
    return folder


def install(package, target):
    """The files that pip puts into the package's folder."""
    run(*PIP, "install", "--no-deps", "--no-build-isolation", "--no-compile", "--target", target, package)
    files = filter(Path.is_file, (target / "fedvox").rglob("*"))
    return {path.relative_to(target): path.read_bytes() for path in files}


@pytest.mark.slow
def test_a_wheel_and_a_git_url_install_the_same_copy_which_runs_the_demo(repository, tmp_path):
    run(*PIP, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, repository)
    (wheel,) = tmp_path.glob("*.whl")
    assert install(wheel, tmp_path / "site") == install(f"git+{repository.as_uri()}", tmp_path / "from-git")
    # -S leaves out the checkout, which only a .pth file of the editable install puts on the path.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    command = [
        sys.executable,
        "-S",
        tmp_path / "site/bin/fedvox",
        "demo",
        "--out",
        "demo",
        "--quick",
        "--json",
    ]
    result = json.loads(run(*command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}))
    assert 7.9 < result["epsilon"] <= 8
    assert len(result["transcripts"]) == 8
    assert (tmp_path / "demo/private/report.html").is_file()


def test_the_synthetic_corpus_is_at_most_10_mb():
    assert (
        1e6 < sum(path.stat().st_size for path in ROOT.glob("src/fedvox/data/synthetic_corpus/**/*")) <= 10e6
    )
