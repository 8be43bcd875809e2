"""Fetching and unpacking the public corpora that need no account."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pooch

from fedvox.corpora.fetched import list_fetched
from fedvox.errors import FedvoxError, log
from fedvox.files import disk_full, is_disk_full
from fedvox.outputs import Output
from fedvox.plugins import suggestion

_UNPACKED = "unpacked"  # A folder beside the archive.
_TENSORFLOW = "https://storage.googleapis.com/download.tensorflow.org/data"
_LIBRISPEECH = {
    "dev-clean": "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
    "dev-other": "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365",
    "test-clean": "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23",
    "test-other": "d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29",
    "train-clean-100": "d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
    "train-clean-360": "146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf",
    "train-other-500": "ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2",
}
# Address and SHA-256. The checksums come from public code, and were not checked against the real archives.
ARCHIVES = {
    "speech-commands": (
        f"{_TENSORFLOW}/speech_commands_v0.02.tar.gz",
        "af14739ee7dc311471de98f5f9d2c9191b18aedfe957f4a6ff791c709868ff58",
    ),
    "mini-speech-commands": (
        f"{_TENSORFLOW}/mini_speech_commands.zip",
        "49650f2341b26d886b46b3f4fb8fed59e30300b17550f1ee4a768b3106cf93a0",
    ),
    **{
        f"librispeech-{part}": (f"https://www.openslr.org/resources/12/{part}.tar.gz", sha256)
        for part, sha256 in _LIBRISPEECH.items()
    },
}


@dataclass(frozen=True)
class Downloaded:
    name: str
    path: Path


def download(
    name: str,
    out: str | Path,
    *,
    url: str | None = None,
    sha256: str | None = None,
    progress: Callable[[int, int | None], None] | None = None,
    overwrite: bool = False,
) -> Downloaded:
    """Unpack a corpus as `out/name`, unless it is there already. `prepare` takes `out` as its source.

    Args:
        name: A key of `ARCHIVES`.
        out: The folder to write to. Several corpora may share it.
        url: A mirror's address for the archive.
        sha256: The archive's checksum, in place of the built-in one.
        progress: Called with the bytes received so far and the total, if the server states it.
        overwrite: Fetch it again, and replace the copy that is there.
    """
    if name not in ARCHIVES:
        raise FedvoxError(
            f"There is no download {name!r}.{suggestion(name, ARCHIVES)} Choose from {', '.join(ARCHIVES)}. "
            "Common Voice asks you to accept its terms, so get it from Mozilla and run `fedvox prepare`."
        )
    target = Path(out).expanduser() / name
    if target.is_dir() and any(target.iterdir()) and not overwrite:
        log.info("%s is already there.", target)
        return Downloaded(name, target)
    url, sha256 = url or ARCHIVES[name][0], sha256 or ARCHIVES[name][1]
    with Output(target, "download", overwrite=overwrite).check(folder=True).folder() as corpus:
        scratch = corpus.parent
        downloader = pooch.HTTPDownloader(progress and _Bar(progress), chunk_size=2**20, timeout=60)
        pooch.get_logger().setLevel("WARNING")  # Its notes would break into the progress bar.
        try:
            pooch.retrieve(url, f"sha256:{sha256}", "archive", scratch, _unpack, downloader)
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise FedvoxError(f"Cannot unpack {url}: {error}. Get the archive from its publisher.") from None
        except OSError as error:
            if is_disk_full(error):
                raise disk_full(target) from None
            raise FedvoxError(
                f"Cannot download {url}: {error}. Try again, or name a mirror with --url."
            ) from None
        except ValueError as error:
            raise FedvoxError(
                f"Nothing was unpacked from {url}. {error} Try again. If the corpus's publisher confirms "
                "the checksum that was found, pass it as --sha256."
            ) from None
        list_fetched(scratch / _UNPACKED)
        (scratch / _UNPACKED).rename(corpus)
    return Downloaded(name, target)


class _Bar:
    """The part of tqdm's interface that pooch drives."""

    def __init__(self, progress: Callable[[int, int | None], None]) -> None:
        self.total = self._received = 0
        self._progress = progress

    def update(self, count: int) -> None:
        self._received += count  # pooch counts the last chunk as a full one.
        self._progress(min(self._received, self.total or self._received), self.total or None)

    def reset(self) -> None:
        self._received = 0

    def close(self) -> None:
        pass


def _unpack(archive: str, action: str, _: object) -> None:
    """A processor for pooch. It writes only under `_UNPACKED`, whatever the archive's names and links say."""
    log.info("Unpacking the archive")
    (folder := Path(archive).with_name(_UNPACKED)).mkdir()
    if not tarfile.is_tarfile(archive):
        pooch.Unzip(extract_dir=_UNPACKED)(archive, action, None)
        return
    # On Python 3.11, pooch.Untar follows names and links that lead out of the folder.
    with tarfile.open(archive, "r|*") as tar:
        for member in tar:
            name = Path(member.name)
            if name.is_absolute() or ".." in name.parts or not (member.isfile() or member.isdir()):
                raise tarfile.TarError(f"{member.name} is not a plain file or folder inside the archive")
            if content := tar.extractfile(member):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
