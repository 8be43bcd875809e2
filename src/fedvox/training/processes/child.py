"""A child process that holds one object, whose methods its parent calls. Run as a module, this is the child.

Calls and outcomes are JSON lines on standard input and output. A child is not a copy of its parent, so a
script needs no `__main__` guard. It ends when its standard input closes, so it does not outlive even a
`kill -9`. It also ends after a call that failed: a CUDA error, say, would fail every later call too.
"""

import json
import os
import pkgutil
import queue
import selectors
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass, field
from logging.handlers import BufferingHandler
from typing import Any

from fedvox.allocator import collect_garbage_less_often
from fedvox.errors import FedvoxError, log


@dataclass(frozen=True)
class Outcome:
    error: str | None = None
    traceback: str = ""  # only of an error that is not a user's mistake
    warnings: list[str] = field(default_factory=list)
    died: bool = False  # without a reply


def name_of(kind: type) -> str:
    """The name by which another process imports a class."""
    return f"{kind.__module__}:{kind.__qualname__}"


class Child:
    def __init__(self, kind: type, environment: Mapping[str, str] | None = None) -> None:
        # The parent's import path, so that a plug-in beside the user's script is found. A process group of
        # its own, so that Ctrl-C reaches only the parent.
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, name_of(kind)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **(environment or {}), "PYTHONPATH": path},
            process_group=0,
        )
        assert self._process.stdin and self._process.stdout
        self._calls, self.replies = self._process.stdin, self._process.stdout

    @property
    def ended(self) -> bool:
        return self._process.poll() is not None

    def call(self, method: str, **arguments: Any) -> None:
        """Returns at once. `outcome` waits for the call to end, and reports a child that has died."""
        with suppress(BrokenPipeError):
            print(json.dumps([method, arguments]), file=self._calls, flush=True)

    def outcome(self) -> Outcome:
        line = self.replies.readline()
        if line.endswith("\n"):
            return Outcome(**json.loads(line))
        self.kill()
        return Outcome(
            f"Its process died with status {self._process.returncode}. Did memory run out?", died=True
        )

    def kill(self) -> None:
        """A run resumes from a kill at any moment. What the child has replied can still be read."""
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        self.replies.close()
        with suppress(BrokenPipeError):
            self._calls.close()


def _serve(name: str) -> None:
    collect_garbage_less_often()
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a plug-in prints must not be taken for a reply.
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_calls, args=(calls,), daemon=True).start()
    served = pkgutil.resolve_name(name)()  # Only now, so that a child ends at once even while torch loads.
    warnings = BufferingHandler(capacity=1000)
    log.addHandler(warnings)
    error, trace = None, ""
    while error is None:
        method, arguments = json.loads(calls.get())
        try:
            getattr(served, method)(**arguments)
        except (FedvoxError, OSError) as mistake:
            error = str(mistake)
        except Exception as fault:
            error, trace = f"{type(fault).__name__}: {fault}", traceback.format_exc()
        outcome = Outcome(error, trace, [record.getMessage() for record in warnings.buffer])
        warnings.flush()
        print(json.dumps(asdict(outcome)), file=replies, flush=True)
    os._exit(1)


def _read_calls(calls: queue.SimpleQueue[bytes]) -> None:
    # Not sys.stdin, whose lock a daemon thread must not hold at exit.
    with open(0, "rb", buffering=0, closefd=False) as lines:
        for line in lines:
            calls.put(line)
    os._exit(1)


if __name__ == "__main__":
    _serve(sys.argv[1])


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
