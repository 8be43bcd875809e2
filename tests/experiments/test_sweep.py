import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from filelock import FileLock

import fedvox
from fedvox.experiments.grid import cells_of, parse_grid
from fedvox.experiments.sweep import write_table
from tests import command
from tests.builders import NOISELESS, small_manifest, tiny_recipe

PLUGINS = """
import os, pathlib, time

def fine(*layer):
    print("not a reply")
    pathlib.Path(__file__).with_name(f"pid-{os.getpid()}").touch()

fine_too = fine

def stuck(*layer):
    fine()
    time.sleep(600)

def faulty(*layer):
    raise ZeroDivisionError("a bug")

def fatal(*layer):
    os._exit(7)
"""


def table(folder):
    with (folder / "results.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def plugin_processes(folder):
    return [int(path.name.removeprefix("pid-")) for path in folder.glob("pid-*")]


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    status = Path(f"/proc/{pid}/status")  # In a container nobody may reap an orphan.
    return not (status.exists() and "zombie" in status.read_text())


def eventually(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_commas_split_only_outside_lists_and_mappings():
    arguments = ["privacy.noise_layers=[a,b],[c],null", "privacy.layer_weights={a: 1, b: 2},{}", "init=a[1,b"]
    assert parse_grid(arguments) == {
        "privacy.noise_layers": [["a", "b"], ["c"], None],
        "privacy.layer_weights": [{"a": "1", "b": "2"}, {}],
        "init": ["a[1", "b"],
    }


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["cohort"], {}, "is not KEY=A,B,C"),
        (["cohort=1,,2"], {}, "is not KEY=A,B,C"),
        (["cohort=1", "cohort=2"], {}, "given twice"),
        (["cohrot=1,2"], {}, "Did you mean 'cohort'"),
        (["server.lr=0.1,-1"], {}, r"Nothing was trained \(the cell is server.lr=-1\)"),
        (["server.optimizer=lamb,adma"], {}, "Did you mean 'adam'"),
        (["privacy.clipping=dim,unifrom"], {}, "Did you mean 'uniform'"),
        (["seed=1,2"], {"repeats": 2}, "Give one of them"),
        ([], {"repeats": 0}, "repeats is 0"),
        ([], {"repeats": 10**9}, "the limit is 10,000"),
        ([], {"jobs": 0}, "jobs is 0"),
    ],
)
def test_mistakes_are_refused_before_any_training(tmp_path, arguments, options, message):
    with pytest.raises(fedvox.FedvoxError, match=message):
        fedvox.sweep(tiny_recipe(tmp_path), parse_grid(arguments), out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_cell_is_known_by_its_settings_however_they_are_written(tmp_path):
    recipe = tiny_recipe(tmp_path)
    cells = cells_of(recipe, {"server.lr": ["1e-3", 0.001, 0.002], "seed": 5}, repeats=2)
    assert [cell.label for cell in cells] == [
        "lr-1e-3_seed-5",
        "lr-1e-3_seed-6",
        "lr-0.002_seed-5",
        "lr-0.002_seed-6",
    ]
    (same,) = cells_of(recipe, {"seed": "6", "workers": 2, "server.lr": 0.002, "client.prox": 0}, repeats=1)
    assert [cell.digest == same.digest for cell in cells] == [False, False, False, True]


def test_folder_names_are_safe_and_distinct(tmp_path):
    values = ["../../up", "/a/up", "..", "a b;$(x)\n", "é" * 500, "É" * 500]
    folders = [cell.folder(tmp_path) for cell in cells_of(tiny_recipe(tmp_path), {"init": values}, repeats=1)]
    assert len({folder.name.lower() for folder in folders}) == len(values)
    for folder in folders:
        assert folder.resolve().parent == tmp_path.resolve()
        assert folder.name.isascii() and len(folder.name) < 60 and not set(folder.name) & set(" ;$\n")


def test_text_in_the_table_is_never_a_formula(tmp_path):
    row = {"a": "=1+1", "b": "@SUM(1)", "c": " -1+x", "d": "\t+1", "e": 'é,"x"\n', "f": "-1e-3", "g": None}
    write_table(tmp_path / "results.csv", [row])
    assert list(table(tmp_path)[0].values()) == [
        "'=1+1",
        "'@SUM(1)",
        "' -1+x",
        "'\t+1",
        'é,"x"\n',
        "-1e-3",
        "",
    ]


def test_a_folder_in_other_use_is_refused(tmp_path):
    recipe, private = tiny_recipe(tmp_path), tmp_path / "out/private"
    with pytest.raises(fedvox.FedvoxError, match="holds other files"):
        fedvox.sweep(recipe, {}, out=tmp_path)
    private.mkdir(parents=True)
    with FileLock(private / "lock"), pytest.raises(fedvox.FedvoxError, match="Another sweep"):
        fedvox.sweep(recipe, {}, out=private.parent)


@pytest.mark.slow
def test_a_failed_cell_is_recorded_and_retried_and_a_wider_grid_reuses_the_rest(tmp_path):
    recipe, out = tiny_recipe(tmp_path, **{"privacy.noise_seed": 1}, rounds=1), tmp_path / "out"
    manifests = [tmp_path / "late.jsonl", tmp_path / "train.jsonl"]
    grid = "data.train=" + ",".join(map(str, manifests))
    result = command.fedvox("sweep", recipe, grid, "--jobs", 2, "--out", out, "--json")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "1 of 2 runs failed" in result.stderr and "Tuning spends privacy" in result.stderr
    assert all("late.jsonl" in reason for reason in json.loads(result.stdout)["failures"].values())
    before = table(out)
    assert [(row["seed"], row["status"], bool(row["wer"])) for row in before] == [
        ("0", "failed", False),
        ("0", "finished", True),
    ]
    kept = out / before[1]["run"] / "model/model.safetensors"
    written = kept.stat().st_mtime_ns

    small_manifest(manifests[0], first=20)
    wider = {"data.train": manifests, "privacy.sigma": [0.25, 0.5]}
    done = fedvox.sweep(recipe, wider, out=out, repeats=2, jobs=1)
    assert not done.failures and not (out / "private/failures.txt").exists()
    assert len(done.runs) == len(list(out.glob("*/recipe.yaml"))) == 8 and kept.stat().st_mtime_ns == written
    assert "8 runs compared" in (out / "report.html").read_text(encoding="utf-8")

    # The last cell that one process trained is what `train` gives alone.
    last = table(out)[-1]
    alone = fedvox.train(recipe, {"privacy.sigma": 0.5, "seed": 1}, out=tmp_path / "alone")
    assert (float(last["wer"]), float(last["epsilon"])) == (alone.wer, alone.epsilon)
    weights = [(run / "model/model.safetensors").read_bytes() for run in (alone.path, out / last["run"])]
    assert weights[0] == weights[1]


@pytest.mark.slow
def test_an_unguarded_script_survives_faults_and_shares_a_process_among_cells(tmp_path):
    (tmp_path / "plugins.py").write_text(PLUGINS)
    grid = {"server.optimizer": ["plugins:fatal", "plugins:faulty", "plugins:fine", "plugins:fine_too"]}
    recipe = tiny_recipe(tmp_path, **NOISELESS, rounds=1)
    script = tmp_path / "script.py"
    script.write_text(
        f"import fedvox; print(len(fedvox.sweep({str(recipe)!r}, {grid}, out='out', jobs=1).runs))"
    )
    result = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert (result.returncode, result.stdout) == (0, "2\n"), result.stderr
    assert [row["status"] for row in table(tmp_path / "out")] == ["failed", "failed", "finished", "finished"]
    reasons = (tmp_path / "out/private/failures.txt").read_text()
    assert "died with status 7" in reasons and "ZeroDivisionError: a bug" in reasons
    assert len(plugin_processes(tmp_path)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_sweep(tmp_path, stop):
    (tmp_path / "plugins.py").write_text(PLUGINS)
    recipe = tiny_recipe(tmp_path, **{"server.optimizer": "plugins:stuck"})
    arguments = [*command.FEDVOX, "sweep", recipe, "--out", "out"]

    def as_in_a_terminal():  # A background job inherits an ignored Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=as_in_a_terminal
    ) as sweep:
        try:
            eventually(lambda: plugin_processes(tmp_path))
            sweep.send_signal(stop)
            assert "Traceback" not in sweep.communicate(timeout=180)[1]
        finally:
            sweep.kill()
    eventually(lambda: not any(map(alive, plugin_processes(tmp_path))))
    assert [row["status"] for row in table(tmp_path / "out")] == ["pending"]
