"""--overwrite for a run folder. A run that the command can resume is resumed, and never replaced."""

import os
import secrets
import shutil
from collections.abc import Callable
from typing import TypeVar

from fedvox.outputs import OutputExistsError, refuse_inputs
from fedvox.recipe.schema import Recipe
from fedvox.runs.folder import RunFolder

T = TypeVar("T")


def resume_or_replace(train: Callable[[], T], folder: RunFolder, recipe: Recipe, overwrite: bool) -> T:
    """Call `train`. If another run is in its way, `overwrite` sets that aside until the new one has begun.

    What the old run has spent stays in the ledger of people.
    """
    try:
        return train()
    except OutputExistsError:
        if not overwrite or "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun's other workers would not wait.
            raise
    data = recipe.data
    refuse_inputs(folder.path, [recipe.init, data.teacher, data.train, data.dev, data.public], True)
    path = folder.path.resolve()
    with folder.locked():
        old = path.rename(path.with_name(f"{path.name}.replaced-{secrets.token_hex(4)}"))
    try:
        return train()
    finally:
        if folder.checkpoint.exists():
            shutil.rmtree(old)
        else:
            shutil.rmtree(path, ignore_errors=True)
            old.rename(path)
