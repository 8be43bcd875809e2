"""pfl's own environment. It needs an older dp-accounting than fedvox does.

It holds only pfl and what pfl pins. All else, such as torch and transformers, is this environment's.
"""

import site
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

FOLDER = Path(__file__).absolute().with_name(".peer")
PYTHON = FOLDER / "bin" / "python"
PFL = "0.6.0"


def choose(named: Path | None, offline: bool) -> Path | None:
    """The interpreter that runs pfl. With `offline` nothing is installed, so there may be none."""
    if not offline:
        python = named or install()
    elif find_spec("pfl"):
        python = Path(sys.executable)
    elif not (python := PYTHON).exists():
        print("pfl is left out. Install it beforehand with `python benchmarks/peer.py`.", file=sys.stderr)
        return None
    check(python)
    return python


def install() -> Path:
    """The environment's interpreter. Only the first call installs anything."""
    stamp, our_packages = FOLDER / "installed", "".join(f"{folder}\n" for folder in site.getsitepackages())
    if not (stamp.exists() and stamp.read_text() == PFL + our_packages):
        print(f"Installing pfl {PFL} in {FOLDER}", file=sys.stderr)
        venv.create(FOLDER, clear=True, with_pip=True, symlinks=True)
        packages = sysconfig.get_path("purelib", "venv", {"base": str(FOLDER)})
        Path(packages, "fedvox-environment.pth").write_text(
            our_packages
        )  # searched after the peer's own packages
        command = [PYTHON, "-m", "pip", "install", "--quiet", "--no-warn-conflicts", f"pfl=={PFL}"]
        if subprocess.run(command, stdout=sys.stderr).returncode:
            sys.exit("pip could not install the peer; see above.")
        stamp.write_text(PFL + our_packages)
    return PYTHON


def check(python: Path) -> None:
    """Exit unless the interpreter has the right pfl, and the torch that fedvox runs on."""
    code = "from importlib.metadata import version as v; print('pfl', v('pfl'), 'and torch', v('torch'))"
    installed = subprocess.run([python, "-c", code], stdout=subprocess.PIPE, text=True).stdout.strip()
    wanted = f"pfl {PFL} and torch {version('torch')}"
    if installed != wanted:
        sys.exit(
            f"{python} has {installed or 'no pfl'}, and a fair comparison needs {wanted}. "
            "With --peer, name a Python that has those, and fedvox's dependencies except dp-accounting."
        )


if __name__ == "__main__":
    install()
