import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file

import fedvox
from tests.builders import small_manifest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.slow
def test_own_model_clipping_rule_and_optimizer_on_two_workers(tmp_path, monkeypatch):
    run = tmp_path / "run"
    command = [sys.executable, EXAMPLES / "train_my_parts.py", run]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert 7.9 < json.loads((run / "privacy.json").read_text())["epsilon"] <= 8

    diagnostics = json.loads((run / "private/diagnostics.json").read_text())
    last, sizes = diagnostics["rounds"][-1], np.array(list(diagnostics["layers"].values()))
    assert last["failed"] == 0
    # Bounds in proportion to the fourth root of the size, with an L2 norm of 0.01.
    assert last["layers"]["bound"] == pytest.approx(0.01 * np.sqrt(sizes**0.5 / (sizes**0.5).sum()), rel=1e-4)
    stored = load_file(run / "private/checkpoint.safetensors")
    assert sum(name.endswith(".momentum") for name in stored) == len(sizes)
    assert "encoder.weight_hh_l0_reverse" in (run / "private/diagnostics.html").read_text(encoding="utf-8")

    dev = small_manifest(tmp_path / "dev.jsonl", "dev", speakers=1)
    monkeypatch.delitem(sys.modules, "my_parts", raising=False)  # The manual's commands import it.
    with pytest.raises(fedvox.FedvoxError, match="PYTHONPATH"):
        fedvox.evaluate(run, dev)
    monkeypatch.syspath_prepend(EXAMPLES)
    assert fedvox.evaluate(run, dev).utterances == 3
