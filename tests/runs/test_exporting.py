"""What every export carries, who accepts it, and what is refused."""

import errno
import json
import shutil
from pathlib import Path

import onnx
import pytest
from typer.testing import CliRunner

import fedvox
from fedvox import FedvoxError, plugins
from fedvox.cli.main import app
from fedvox.models.families import FAMILIES
from fedvox.models.folder import find_model
from fedvox.runs.lineage import statement_of
from tests.builders import tiny_recipe
from tests.pretrained import SEED_SHAPE, tiny_model, tiny_whisper

RELEASED = Path(__file__).parents[1] / "release/stored/44156c9/transformer-finished"

RUNTIMES = {name: runtime for family in FAMILIES.values() for name, runtime in family.runtimes.items()}


@pytest.fixture(scope="module", params=RUNTIMES)
def exported(request, tmp_path_factory):
    """A format, a private run, and its int8 export."""
    format, folder = request.param, tmp_path_factory.mktemp("exported")
    changes = {"rounds": 1, "cohort": 2, "client.steps": 1, "model.train": "top:1", "model.layer_drop": 0}
    if format == "ctranslate2":
        changes |= SEED_SHAPE | {"init": tiny_whisper(folder / "seed"), "model.language": "en"}
    run = fedvox.train(tiny_recipe(folder), changes | {"data.dev": None}, out=folder / "run")
    arguments = ["export", run.path, "--out", folder / "out", "--format", format, "--int8", "--json"]
    printed = json.loads(CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout)
    assert (printed["format"], printed["int8"]) == (format, True)
    return format, run, Path(printed["model"])


def test_it_carries_the_privacy_statement_and_nothing_private(exported):
    format, run, out = exported
    assert json.loads((out / "privacy.json").read_text()) == run.privacy == statement_of(find_model(out))
    card = (run.path / "model/README.md").read_text()
    assert (out / "README.md").read_text().endswith(card[card.index("## Privacy") :])
    assert (out / "TRAINING.md").read_text() == card
    if format == "onnx":
        inside = {each.key: each.value for each in onnx.load(out / "model.onnx").metadata_props}
    else:
        inside = json.loads((out / "config.json").read_text())
    assert inside["privacy"] == run.privacy["summary"]
    for path in filter(Path.is_file, out.rglob("*")):
        assert str(out.parent).encode() not in path.read_bytes(), path


def test_eval_takes_the_folder_or_its_weights_in_any_precision_and_with_the_cache(exported):
    format, _, out = exported
    dev = out.with_name("dev.jsonl")
    score = fedvox.evaluate(out / RUNTIMES[format].weights, dev, cache=True)
    assert score.utterances == 6 and score == fedvox.evaluate(out, dev, precision="bfloat16")


def test_it_is_neither_trained_nor_exported_again(exported, tmp_path):
    format, _, out = exported
    with pytest.raises(FedvoxError, match="cannot be trained"):
        fedvox.train(out.with_name("tiny.yaml"), {"init": out}, out=tmp_path / "run")
    with pytest.raises(FedvoxError, match="is an export for"):
        fedvox.export(out, out=tmp_path / "out", format=format)
    assert not list(tmp_path.iterdir())


def test_a_damaged_export_is_said_to_be_damaged(exported, tmp_path):
    format, _, out = exported
    weights = shutil.copytree(out, tmp_path / "out") / RUNTIMES[format].weights
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(FedvoxError, match=r"cannot load .*Export it again"):
        find_model(weights.parent).load()
    weights.unlink()
    with pytest.raises(FedvoxError, match="is missing"):
        find_model(weights.parent).load()


def test_a_missing_library_is_named_with_its_extra(exported, tmp_path, monkeypatch):
    (format, run, out), find_spec = exported, plugins.find_spec
    missing = RUNTIMES[format].libraries[-1]
    monkeypatch.setattr(plugins, "find_spec", lambda name: name != missing and find_spec(name))
    for attempt in (
        find_model(out).load,
        lambda: fedvox.export(run.path, out=tmp_path / "out", format=format),
    ):
        with pytest.raises(FedvoxError, match=rf"needs {missing}, .*pip install '\.\[{format}\]'"):
            attempt()


def test_a_wrong_request_is_refused_with_its_cure_and_leaves_nothing(exported, tmp_path):
    format, run, out = exported
    (other,) = set(RUNTIMES) - {format}
    requests = [
        ({"format": other}, f"Use --format {format}"),
        ({"format": format.upper()}, f"Did you mean '{format}'"),
        ({"int8": True}, "--format onnx"),
        ({"format": format, "out": out}, "--overwrite"),
        ({"format": format, "out": out.parent, "overwrite": True}, "holds no export"),
        *[({"format": format, "language": "fr"}, "trained for the language 'en'")]
        * (format == "ctranslate2"),
    ]
    for request, message in requests:
        with pytest.raises(FedvoxError, match=message):
            fedvox.export(run.path, **{"out": tmp_path / "out"} | request)
    assert not list(tmp_path.iterdir())


def test_a_stored_run_is_exported_unless_its_statement_is_damaged(tmp_path, monkeypatch):
    run = shutil.copytree(RELEASED, tmp_path / "run")
    card = (run / "model/README.md").read_text()
    out = fedvox.export(run, out=tmp_path / "out", format="onnx")
    assert card.partition("## Privacy")[2].splitlines()[2] in (out / "README.md").read_text()

    def no_room(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(onnx, "save", no_room)
    with pytest.raises(FedvoxError, match="no room on the disk"):
        fedvox.export(run, out=tmp_path / "full", format="onnx")
    (run / "model/privacy.json").write_text('{"format": 1, "summary": "Private.", "epsilon": 1}')
    with pytest.raises(FedvoxError, match=r"privacy\.json is damaged"):
        fedvox.export(run, out=tmp_path / "damaged", format="onnx")
    assert {path.name for path in tmp_path.iterdir()} == {"run", "out"}


@pytest.mark.parametrize("format", ["huggingface", "onnx"])
def test_a_public_seed_is_said_never_to_have_been_trained(format, tmp_path):
    out = fedvox.export(tiny_model(tmp_path / "seed", blocks=1), out=tmp_path / "out", format=format)
    card = (out / "README.md").read_text()
    assert "fedvox never trained this model" in card and "`seed`" in card and "trained with" not in card
    assert statement_of(find_model(out)) is None and not (out / "privacy.json").exists()
    assert find_model(out).load().symbols.alphabet == find_model(tmp_path / "seed").settings().alphabet
