"""Audio paths as listings hold them. They stay strings, because a million `Path`s take many seconds."""

import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path


def absolute_from(folder: Path) -> Callable[[str], str]:
    """A function that makes a listed path absolute, taking relative ones from `folder` as NeMo does."""
    folder = folder.absolute()
    return _by_folder(lambda listed: os.path.realpath(folder / os.path.expanduser(listed)))  # noqa: PTH111


def search_in(*folders: Path) -> Callable[[str], str]:
    """Like `absolute_from`, for listings that do not say where their relative paths start.

    The first folder that holds the file wins. Windows separators are understood, and "" stays "".
    """
    candidates = [absolute_from(folder) for folder in folders]

    def search(listed: str) -> str:
        if not listed or "\0" in listed:
            return ""
        listed = listed.replace("\\", "/")
        paths = (absolute(listed) for absolute in candidates)
        return next(filter(os.path.isfile, paths), candidates[0](listed))

    return search


def relative_to(folder: Path) -> Callable[[str], str]:
    """The inverse of `absolute_from`, so that a corpus and its manifests can move together.

    A path that shares only the root with `folder` cannot move with it, and stays absolute.
    """
    folder = folder.resolve()

    def convert(listed: str) -> str:
        real = Path(listed).resolve()
        return os.path.relpath(real, folder) if real.parts[:2] == folder.parts[:2] else str(real)

    return _by_folder(convert)


def _by_folder(convert: Callable[[str], str]) -> Callable[[str], str]:
    prefix = lru_cache(maxsize=65536)(lambda folder: convert(folder).rstrip("/") + "/")

    def apply(path: str) -> str:
        cut = path.rfind("/") + 1
        return prefix(path[:cut]) + path[cut:]

    return apply
