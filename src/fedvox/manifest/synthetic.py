"""The synthetic corpus inside the package, which recipes name as `synthetic:<part>`."""

from pathlib import Path

from fedvox.errors import FedvoxError

FOLDER = Path(__file__).parents[1] / "data" / "synthetic_corpus"  # Stored manifests may name its files.
PREFIX = "synthetic:"
SENTENCES = f"{PREFIX}sentences"  # what a model is calibrated on, if the run has no public speakers
CORPUS = "synthetic"  # what its rows call their corpus


def manifest_path(name: str | Path) -> Path:
    """The file behind a manifest's name: a part of the synthetic corpus, or else the path itself."""
    if not str(name).startswith(PREFIX):
        return Path(name)
    parts = {PREFIX + path.stem: path for path in sorted(FOLDER.glob("*.jsonl"))}
    if str(name) not in parts:
        raise FedvoxError(f"The synthetic corpus has no part {str(name)!r}. Choose from {', '.join(parts)}.")
    return parts[str(name)]
