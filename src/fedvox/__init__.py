"""Train speech recognisers by federated learning with user-level differential privacy.

The names in `__all__` are the public API. They load on first use, so importing fedvox does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedvox import privacy
from fedvox.errors import FedvoxError

if TYPE_CHECKING:
    from fedvox.api import budget, node
    from fedvox.api.corpora import prepare
    from fedvox.api.deployment import deploy, serve, tryout
    from fedvox.api.exports import export
    from fedvox.api.labels import label
    from fedvox.api.language_models import lm
    from fedvox.api.scores import evaluate
    from fedvox.api.training import audit, dry_run, sweep, train
    from fedvox.api.transcripts import transcribe
    from fedvox.corpora.download import download
    from fedvox.deploy.status import status
    from fedvox.experiments.demo import demo
    from fedvox.manifest.split import split
    from fedvox.models.core.model import SpeechModel
    from fedvox.recipe.loading import recipes
    from fedvox.reports.pages import report
    from fedvox.reports.planning import plan
else:
    # A subpackage takes its name here when it is first imported, and `deploy` is to name the function.
    import_module("fedvox.deploy")
    del globals()["deploy"]

_HOMES = {
    **dict.fromkeys(("audit", "dry_run", "sweep", "train"), "api.training"),
    **dict.fromkeys(("deploy", "serve", "tryout"), "api.deployment"),
    **dict.fromkeys(("eval", "evaluate"), "api.scores"),
    "export": "api.exports",
    "label": "api.labels",
    "lm": "api.language_models",
    "transcribe": "api.transcripts",
    "demo": "experiments.demo",
    "download": "corpora.download",
    "plan": "reports.planning",
    "prepare": "api.corpora",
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
    if name not in _HOMES:  # a group of commands, such as `node`
        return import_module(f"fedvox.api.{name}")
    return getattr(import_module(f"fedvox.{_HOMES[name]}"), name)
