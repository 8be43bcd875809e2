"""A private run refuses ids that may not each be one person, until the user says which is meant."""

import numpy as np
import pytest
import soundfile

import fedvox
from fedvox import FedvoxError
from fedvox.audio.reading import read_audio
from tests.builders import NOISELESS, people_manifest, read_rows, tiny_recipe, write_rows


def chapters(rows, folder):
    ambiguous = [row | {"speaker": f"103-{number // 3}"} for number, row in enumerate(rows)]
    return ambiguous, [row | {"speaker": f"{number // 3}-1240"} for number, row in enumerate(rows)]


def call(rows, folder):
    samples = read_audio(rows[0]["audio_filepath"], 0, 2)
    soundfile.write(folder / "call.wav", np.stack([samples, samples[::-1]], 1), 16000)
    sides = [rows[3 * side] | {"audio_filepath": "call.wav", "offset": side} for side in (0, 1)]
    return rows + sides, rows + [row | {"channel": side} for side, row in enumerate(sides)]


@pytest.mark.parametrize(
    ("make", "message"), [(chapters, "chapters of a reader"), (call, "several channels")]
)
def test_an_ambiguous_unit_is_refused(tmp_path, make, message):
    recipe, manifest = tiny_recipe(tmp_path, rounds=1), tmp_path / "train.jsonl"
    ambiguous, mended = make(read_rows(manifest), tmp_path)
    write_rows(manifest, ambiguous)
    fedvox.budget.set(manifest, public=True)
    with pytest.raises(FedvoxError, match=rf"{message}.* privacy\.unit=id"):
        fedvox.train(recipe, out=tmp_path / "run")
    assert fedvox.train(recipe, NOISELESS, out=tmp_path / "plain").epsilon is None
    assert (
        "speaker id" in fedvox.train(recipe, {"privacy.unit": "id"}, out=tmp_path / "id").privacy["summary"]
    )
    fedvox.budget.set(write_rows(manifest, mended), public=True)
    assert fedvox.train(recipe, out=tmp_path / "run").privacy["unit"].startswith("one speaker, with all")


def test_the_same_recordings_under_two_ids_of_one_run_are_refused(tmp_path):
    recipe, manifest = tiny_recipe(tmp_path, rounds=1), tmp_path / "train.jsonl"
    rows = read_rows(people_manifest(manifest))
    again = [row | {"speaker": "again"} for row in rows[3:6]]
    fedvox.budget.set(write_rows(manifest, rows + again), epsilon=8, delta=1e-3)
    with pytest.raises(FedvoxError, match=r"two speaker ids, as in rows 4 and 37.* privacy\.unit=id"):
        fedvox.train(recipe, out=tmp_path / "run")
    write_rows(manifest, [*rows, rows[0] | {"speaker": rows[3]["speaker"]}])  # Two turns begin together.
    assert fedvox.train(recipe, out=tmp_path / "run").privacy["secure"]
