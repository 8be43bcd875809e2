"""Giving each speaker a time of their own, so that no weights and no speaker can make a node's reply late.

The clock is read at each tensor operation of a forward pass, and at each saved tensor that a backward pass
uses. Weights can change how many operations there are, such as the tokens that are decoded, but not the
size of one.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.overrides import TorchFunctionMode

from fedvox.errors import FedvoxError
from fedvox.federated.client import Client, Update


def now() -> float:
    return time.monotonic()


@contextmanager
def lasting(seconds: float, note_lateness: Callable[[], None]) -> Iterator[None]:
    """End after `seconds`, whether the work is done early or fails. Only a signal ends it sooner."""
    deadline = now() + seconds
    watchdog = threading.Timer(seconds, note_lateness)  # Killing a late node must not hide it.
    watchdog.daemon = True
    watchdog.start()
    failure = None
    try:
        yield
    except Exception as error:
        failure = error
    finally:
        watchdog.cancel()
    if now() > deadline:
        note_lateness()
    time.sleep(max(deadline - now(), 0))
    if failure:
        raise failure


class _TimeIsUp(BaseException):
    """No handler of errors inside a speaker's work may swallow it."""


class SpeakerClock:
    """Stops a speaker's work after `seconds`. Time that one speaker leaves over goes to no other."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds = seconds
        self.taken: list[float] = []  # by speaker
        self.longest_steps: list[float] = []  # between two readings, by speaker
        self._started, self._last_read, self._stopped = 0.0, 0.0, False

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Time one speaker. Raises FedvoxError if their work is not done in time."""
        self._started = self._last_read = now()
        self._stopped = False
        self.longest_steps.append(0.0)
        try:
            with (
                saved_tensors_hooks(Tensor.detach, self._read_in_backward),
                _BeforeEachOperation(self._read),
            ):
                yield
            _finish_queued_work()
            self._read()
        except _TimeIsUp:
            _finish_queued_work()  # Otherwise it would take the next speaker's time.
        finally:
            self.taken.append(now() - self._started)
        if self._stopped:
            raise FedvoxError(f"their work was not done in a speaker's {self.seconds:.3g} s")

    def _read(self) -> None:
        moment = now()
        self.longest_steps[-1] = max(self.longest_steps[-1], moment - self._last_read)
        self._last_read = moment
        if moment - self._started > self.seconds and not self._stopped:
            self._stopped = True  # Only once, so that the code which cleans up can run.
            raise _TimeIsUp

    def _read_in_backward(self, saved: Tensor) -> Tensor:
        self._read()
        return saved


def _finish_queued_work() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


class _BeforeEachOperation(TorchFunctionMode):
    def __init__(self, call: Callable[[], None]) -> None:
        super().__init__()
        self._call = call

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and isinstance(args[0], Tensor):  # Others switch modes, such as no_grad's, and must not fail.
            self._call()
        return func(*args, **(kwargs or {}))


class TimedClient(Client):
    """Under a `clock`, an update that takes too long raises, and so counts as zero."""

    clock: SpeakerClock | None = None

    def update(
        self, user: str, server: Tensor, round_number: int, *, correction: Tensor | None = None, draw: int = 0
    ) -> Update:
        if self.clock is None:
            return super().update(user, server, round_number, correction=correction, draw=draw)
        with self.clock.timing():
            update = super().update(user, server, round_number, correction=correction, draw=draw)
        return update
