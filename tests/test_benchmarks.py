"""Every benchmark at a toy size. Nothing is timed, and pfl is not installed, so its side does not run.

tests/training/test_crashes.py runs kills.py.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.builders import small_manifest, tiny_recipe
from tests.pretrained import tiny_whisper
from tests.toy_size import write_corpus

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[1] / "benchmarks"
STORED_RUN = Path(__file__).parent / "release/stored/44156c9/transformer-finished"


def output_of(*arguments):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_against_pfl():
    arguments = ["--fedvox-only", "--workload", "words", "--cohort", 1, "--repeats", 1, "--json"]
    result = json.loads(output_of("against_pfl.py", *arguments, "--precision", "float32"))["words"]
    assert result["cohort"] == 1 and 0 < result["fedvox"]["last_loss"] < 1000
    check = (
        "import plain_model, workloads; print(plain_model.check_same_function(workloads.WORKLOADS['words']))"
    )
    assert float(output_of("-c", check)) < 1e-3  # pfl's model computes what fedvox's does.


def test_ledger_scale():
    result = json.loads(output_of("ledger_scale.py", "--speakers", 200, "--runs", 2, "--json"))
    assert result["rows"] == 1000 and result["total_epsilon"] > 2


def test_whisper_runs(tmp_path):
    corpus = write_corpus(tmp_path / "corpus", train=2, test=1)
    arguments = [
        "--corpus",
        corpus,
        "--init",
        tiny_whisper(tmp_path / "seed"),
        "--rounds",
        1,
        "--speakers",
        1,
    ]
    assert "--factor" in output_of("whisper_scale.py", "--help")  # It repeats the race's cold run.
    race = ["--fedvox-only", "--workload", "whisper", "--precision", "float32", "--json"]
    result = json.loads(output_of("against_pfl.py", *arguments, *race))["whisper"]
    assert result["windows"] == {"pfl": 1, "pfl_packed": 1} and result["fedvox"]["peak_memory_mib"] > 100


def test_start_time(tmp_path):
    arguments = ["--init", tiny_whisper(tmp_path / "seed"), "--repeats", 1, "--json"]
    result = json.loads(output_of("start_time.py", small_manifest(tmp_path / "users.jsonl"), *arguments))
    assert list(result) == ["seconds"]


def test_scaling():
    result = json.loads(output_of("scaling.py", "--cohort", 1, "--repeats", 1, "--only", "cohort", "--json"))
    assert result["cohort"]["tenfold"]["users"] == [10]


def test_paper_model():
    result = json.loads(
        output_of("paper_model.py", "model.width=8", "model.blocks=1", "model.mlp=8", "--json")
    )
    assert result["first_round"]["parameters"] == result["resumed_round"]["parameters"] < 20_000


def test_prepare_scale():
    lines = output_of("prepare_scale.py", "--rows", 20, "--speakers", 20, "--step", "train").splitlines()
    assert [line.split()[0] for line in lines] == ["prepare", "train"]


def test_deployed(tmp_path):
    result = json.loads(output_of("deployed.py", tiny_recipe(tmp_path, rounds=1), "--nodes", 1))
    assert 4 * result["parameters"] < result["payload_bytes_up_a_node"] < result["wire_bytes_up_a_node"]


def test_long_audio(tmp_path):
    manifest = small_manifest(tmp_path / "clips.jsonl", speakers=1)
    result = json.loads(output_of("long_audio.py", STORED_RUN, manifest, "--minutes", 1.1, "--json"))
    assert 1.1 <= result["minutes"] < 1.2 and result["peak_mib"] > 100 and result["wer_joined"] > 0


def test_real_sizes_counts_and_times_the_rounds(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    import real_sizes

    settings = {"init": tiny_whisper(tmp_path / "seed"), "rounds": 3, "workers": 1, "precision": "float32"}
    settings |= {
        "data.train": real_sizes.write_users(tmp_path / "users.jsonl", 4, 8),
        "privacy.population": 4,
    }
    result = real_sizes.measure("whisper-private", settings, tmp_path / "run", best_gflops=1)
    assert 0.1 < result["matmul_share"] * result["seconds_a_round"] < 100  # a round's GFLOP
