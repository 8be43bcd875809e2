"""A run's published metrics as TensorBoard events."""

import io
from importlib.util import find_spec
from pathlib import Path

from fedvox.errors import FedvoxError
from fedvox.runs.folder import RunFolder
from fedvox.runs.results import Run

TAGS = {"wer": "dev/wer", "cer": "dev/cer", "epsilon": "privacy/epsilon", "loss": "train/loss"}
# TensorBoard's own writer would put the time and the host in the name, and the time in each event.
FILE = "events.out.tfevents.0.fedvox"


def require_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise FedvoxError(
            "The recipe sets tensorboard, which is not installed. "
            "Run `pip install tensorboard`, or set tensorboard=false."
        )


def write_events(path: Path) -> None:
    """Make the run's event file match metrics.jsonl, also after a crash."""
    events, file = _events(Run.open(path)), RunFolder(path).tensorboard / FILE
    file.parent.mkdir(exist_ok=True)
    written = file.read_bytes() if file.exists() else b""
    if events.startswith(written):
        with file.open("ab") as end:  # A running TensorBoard follows a file that grows.
            end.write(events[len(written) :])
    else:
        file.write_bytes(events)


def _events(run: Run) -> bytes:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    content = io.BytesIO()
    records = RecordWriter(content)
    records.write(Event(file_version="brain.Event:2").SerializeToString())
    for row in run.metrics:
        values = [
            {"tag": tag, "simple_value": row[key]} for key, tag in TAGS.items() if row.get(key) is not None
        ]
        records.write(Event(step=row["round"], summary={"value": values}).SerializeToString())
    return content.getvalue()
