"""Finding a component: by its built-in name, a user's own by `module:name`, or an optional library."""

import difflib
import pkgutil
from collections.abc import Iterable, Mapping
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TypeVar

from fedvox.errors import FedvoxError

T = TypeVar("T")


def resolve(kind: str, name: str, built_in: Mapping[str, T]) -> T:
    """The built-in component of that name, or a user's own, imported from `module:name`."""
    if ":" in name:
        try:
            return pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise FedvoxError(
                f"Cannot import the {kind} {name!r}: {error}. Install its module or put it on PYTHONPATH."
            ) from None
    if name not in built_in:
        raise FedvoxError(
            f"There is no {kind} {name!r}.{suggestion(name, built_in)} "
            f"Choose from {', '.join(built_in)}, or name your own as module:name."
        )
    return built_in[name]


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional library, or name the extra that installs it."""
    if not find_spec(module):
        raise FedvoxError(
            f"{purpose} needs {module}, which is not installed. In fedvox's folder, run "
            f"`make install` or `pip install '.[{extra}]'`."
        )
    return import_module(module)


def suggestion(name: str, known: Iterable[str]) -> str:
    """' Did you mean ...?' for the nearest known name, or '' if none is near."""
    nearest = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
