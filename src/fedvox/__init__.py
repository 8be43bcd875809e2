"""Train speech recognisers by federated learning with user-level differential privacy.

The names in `__all__` are the public API. They load on first use, so importing fedvox does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedvox import privacy
from fedvox.errors import FedvoxError

if TYPE_CHECKING:
    from fedvox.api import (
        audit,
        deploy,
        dry_run,
        evaluate,
        export,
        label,
        lm,
        node,
        report,
        serve,
        sweep,
        train,
        transcribe,
        tryout,
    )
    from fedvox.corpora.download import download
    from fedvox.corpora.prepare import prepare
    from fedvox.deploy.status import status
    from fedvox.experiments.demo import demo
    from fedvox.manifest.split import split
    from fedvox.models.core.model import SpeechModel
    from fedvox.recipe.loading import recipes
    from fedvox.reports.planning import plan
    from fedvox.runs import budget
else:
    # A subpackage takes its name here when it is first imported, and `deploy` is to name the function.
    import_module("fedvox.deploy")
    del globals()["deploy"]

# The others are in `fedvox.api`, which imports torch.
_HOMES = {
    "demo": "experiments.demo",
    "download": "corpora.download",
    "plan": "reports.planning",
    "prepare": "corpora.prepare",
    "recipes": "recipe.loading",
    "report": "reports.pages",
    "split": "manifest.split",
    "status": "deploy.status",
    "SpeechModel": "models.core.model",
}

__all__ = [
    "FedvoxError",
    "SpeechModel",
    "audit",
    "budget",
    "demo",
    "deploy",
    "download",
    "dry_run",
    "eval",
    "evaluate",
    "export",
    "label",
    "lm",
    "node",
    "plan",
    "prepare",
    "privacy",
    "recipes",
    "report",
    "serve",
    "split",
    "status",
    "sweep",
    "train",
    "transcribe",
    "tryout",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'fedvox' has no attribute {name!r}")
    if name == "budget":
        return import_module("fedvox.runs.budget")
    return getattr(import_module(f"fedvox.{_HOMES.get(name, 'api')}"), name)
