import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

import fedvox
from fedvox.corpora.download import download
from fedvox.errors import FedvoxError
from fedvox.manifest.index import Utterance
from fedvox.manifest.writing import write_manifest
from tests.corpora.server import serving
from tests.corpus_builders import prepared, said, write, write_clip


def pack(tmp_path, kind):
    return Path(shutil.make_archive(tmp_path / "archive", kind, tmp_path / "content"))


@pytest.mark.parametrize(
    ("name", "kind", "clip", "split"),
    [
        ("speech-commands", "gztar", "yes/00176480_nohash_0.wav", "train"),
        ("mini-speech-commands", "zip", "mini_speech_commands/yes/00176480_nohash_0.wav", "train"),
        ("librispeech-dev-clean", "gztar", "LibriSpeech/dev-clean/00176480/1/00176480-1-0.flac", "dev-clean"),
    ],
)
def test_a_download_is_ready_for_prepare_and_is_fetched_once(tmp_path, name, kind, clip, split):
    path = write_clip(tmp_path / "content" / clip)
    write(path.with_name("00176480-1.trans.txt"), "00176480-1-0 YES")
    write(tmp_path / "content/__MACOSX/mini_speech_commands/yes/._00176480_nohash_0.wav", "resource fork")
    archive, out, steps = pack(tmp_path, kind), tmp_path / "out", []
    with serving(archive) as mirror:
        result = download(name, out, **mirror, progress=lambda *step: steps.append(step))
    assert list(out.iterdir()) == [result.path]
    assert steps[-1] == (archive.stat().st_size,) * 2
    assert download(name, out, **mirror) == result  # The server is gone by now.
    splits, skipped = prepared(out, out / "manifests")
    assert (said(splits[split]), skipped) == ([("00176480", "yes")], {})
    assert fedvox.budget.show(splits[split].path).public == 1
    added = write_clip(result.path / "added.wav")
    write_manifest(out / "added.jsonl", [Utterance(str(added), "no", 1, "00176480")])
    assert fedvox.budget.show(out / "added.jsonl").public == 0


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        ("", "Nothing was unpacked.*expected sha256:af14739e.*--sha256"),
        (".absent", "404"),
        ("?cut", "Cannot download"),
    ],
)
def test_a_wrong_absent_or_broken_download_leaves_nothing(tmp_path, suffix, message):
    write_clip(tmp_path / "content/a.wav")
    with serving(pack(tmp_path, "gztar")) as mirror, pytest.raises(FedvoxError, match=message):
        download("speech-commands", tmp_path / "out", url=mirror["url"] + suffix)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("link", [False, True])
def test_a_tar_member_that_points_outside_is_refused(tmp_path, link):
    member = tarfile.TarInfo("link" if link else "../../escaped")
    if link:
        member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tar:
        tar.addfile(member)
    with serving(tmp_path / "a.tar.gz") as mirror, pytest.raises(FedvoxError, match="Cannot unpack"):
        download("speech-commands", tmp_path / "out", **mirror)
    assert not list((tmp_path / "out").iterdir())


def test_a_zip_member_that_points_outside_stays_inside(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        zipped.writestr("../../escaped", "")
    with serving(tmp_path / "a.zip") as mirror:
        result = download("mini-speech-commands", tmp_path / "out", **mirror)
    assert list(tmp_path.rglob("escaped")) == [result.path / "escaped"]


def test_an_unknown_name_gets_the_nearest(tmp_path):
    with pytest.raises(FedvoxError, match="Did you mean 'speech-commands'"):
        download("speech_commands", tmp_path)
