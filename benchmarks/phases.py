"""The time that each phase of a private round takes."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from fedvox.optim.optimizers import Optimizer
from fedvox.privacy.mechanism.clipped_sum import ClippedSum
from fedvox.privacy.mechanism.release import Mechanism
from fedvox.privacy.plan import Sampler

PHASES = {
    "drawing": (Sampler, "cohort"),
    "clipping": (ClippedSum, "add_user"),  # the norms, and adding the scaled delta to the sum
    "noise": (Mechanism, "release"),
    "optimizer": (Optimizer, "step"),
}


@contextmanager
def timed_phases(**others: tuple[Any, str]) -> Iterator[dict[str, float]]:
    """This process's seconds in each phase, by the host's clock. `others` name more functions to time."""
    seconds: defaultdict[str, float] = defaultdict(float)

    def timed(phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            started = time.perf_counter()
            result = function(*arguments, **options)
            seconds[phase] += time.perf_counter() - started
            return result

        return call

    with ExitStack() as stack:
        for phase, (owner, name) in (PHASES | others).items():
            stack.enter_context(patch.object(owner, name, timed(phase, getattr(owner, name))))
        yield seconds
