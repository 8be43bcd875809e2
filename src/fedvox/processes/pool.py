"""Sharing many calls among a few long-lived child processes."""

import selectors
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

from fedvox.processes.child import Child, Outcome


def call_all(
    kind: type, method: str, calls: Sequence[Mapping[str, Any]], jobs: int, environment: Mapping[str, str]
) -> Generator[tuple[int, Outcome], None, None]:
    """Each call's index and outcome, as it ends. Closing the generator stops all processes."""
    waiting = deque(enumerate(calls))
    idle: list[Child] = []
    with ExitStack() as children, selectors.DefaultSelector() as busy:
        while waiting or busy.get_map():
            while waiting and len(busy.get_map()) < jobs:
                child = idle.pop() if idle else children.enter_context(closing(Child(kind, environment)))
                index, arguments = waiting.popleft()
                child.call(method, **arguments)
                busy.register(child.replies, selectors.EVENT_READ, (child, index))
            for key, _ in busy.select():
                busy.unregister(key.fileobj)
                child, index = key.data
                outcome = child.outcome()
                if outcome.error is None:
                    idle.append(child)
                else:
                    child.close()
                yield index, outcome
