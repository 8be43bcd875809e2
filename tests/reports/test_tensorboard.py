import sys

import pytest

import fedvox
from tests.builders import tiny_recipe


def test_events_are_the_metrics_live_and_once_after_a_resume(tmp_path):
    loading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    recipe, out = tiny_recipe(tmp_path, tensorboard=True), tmp_path / "run"

    def scalars():
        events = loading.EventAccumulator(str(out / "tensorboard"), purge_orphaned_data=False).Reload()
        return {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}

    def interrupt(progress):
        if progress.round == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fedvox.train(recipe, out=out, progress=interrupt)
    assert [event.step for event in scalars()["dev/wer"]] == [0, 2]
    (file,) = (out / "tensorboard").iterdir()
    file.write_bytes(file.read_bytes()[:-5])  # as after a crash in mid-write

    run = fedvox.train(recipe, out=out)
    found = scalars()
    assert set(found) == {"dev/wer", "dev/cer", "privacy/epsilon"}  # A private run publishes no loss.
    for tag, events in found.items():
        assert [(event.step, event.wall_time) for event in events] == [(0, 0), (2, 0), (4, 0)]
        assert [event.value for event in events] == pytest.approx(
            [row[tag.split("/")[1]] for row in run.metrics]
        )
    assert [path.name for path in file.parent.iterdir()] == ["events.out.tfevents.0.fedvox"]


def test_a_missing_tensorboard_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(fedvox.FedvoxError, match="pip install tensorboard"):
        fedvox.train(tiny_recipe(tmp_path, tensorboard=True), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
