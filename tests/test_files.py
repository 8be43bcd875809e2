import errno
import fcntl
import os

import pytest
import torch
from safetensors import SafetensorError

import fedvox
from fedvox import FedvoxError, files, tensor_files
from fedvox.federated.workers import Workers
from fedvox.training.processes.group import joined


def test_on_macos_a_write_is_synced_through_to_the_drive(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, command: calls.append(command))
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    files.write_text(tmp_path / "file", "text")
    assert calls == [51, 51]  # the file, and its folder

    def unsupported(descriptor, command):
        raise OSError(errno.ENOTSUP, "as on a network share")

    monkeypatch.setattr(fcntl, "fcntl", unsupported)
    files.write_text(tmp_path / "file", "text")
    assert calls[2:] == ["fsync", "fsync"]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EACCES])
def test_only_a_full_disk_is_cured_by_freeing_space(tmp_path, monkeypatch, number):
    def fail(*_):
        raise SafetensorError(
            f"Error while serializing: I/O error: {os.strerror(number)} (os error {number})"
        )

    monkeypatch.setattr(tensor_files, "save_file", fail)
    with pytest.raises(FedvoxError) as error:
        tensor_files.write_tensors(tmp_path / "file", {"weights": torch.ones(1)})
    assert ("Free some space" in str(error.value)) == (number == errno.ENOSPC)


def test_a_full_disk_is_named_whichever_library_meets_it(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def full_in_cpp(*_):
        raise RuntimeError(os.strerror(errno.ENOSPC))

    monkeypatch.setattr("pooch.HTTPDownloader.__call__", full)
    monkeypatch.setattr("huggingface_hub.snapshot_download", full)
    monkeypatch.setattr("torch.distributed.FileStore", full_in_cpp)
    for attempt in (
        lambda: fedvox.download("mini-speech-commands", tmp_path),
        lambda: fedvox.transcribe("an-owner/a-model", []),
        joined(Workers(0, 2), tmp_path / "rendezvous").__enter__,
    ):
        with pytest.raises(FedvoxError, match=r"no room on the disk.* Free some space"):
            attempt()
