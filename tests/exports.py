"""What the tests of exports share."""

import subprocess
import sys

import soundfile

from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import manifest_path

# A module that is None in sys.modules cannot be imported.
_WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "fedvox"]))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def synthetic_clip(row=0):
    return Manifest(manifest_path("synthetic:dev"))[row].samples()


def write_clip(path, samples, rate=16000):
    soundfile.write(path, samples, rate)
    return path


def run_example(folder, *recordings):
    """The lines that an export's own example prints where neither PyTorch nor fedvox can be imported."""
    command = [sys.executable, "-c", _WITHOUT_TORCH, *map(str, [folder / "transcribe.py", *recordings])]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()
