"""Communication between the worker processes of a run."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor, distributed

from fedvox.errors import FedvoxError


class WorkerLostError(FedvoxError):
    def __init__(self) -> None:
        super().__init__("A worker process has died. Run the same command again to resume.")


@dataclass(frozen=True)
class Workers:
    """With `count` above 1 the default process group of torch.distributed must be set up."""

    rank: int = 0
    count: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def sum(self, tensor: Tensor) -> None:
        """Replace `tensor`, in every worker, by its sum over the workers."""
        self._collective(lambda: distributed.all_reduce(tensor))

    def broadcast(self, tensor: Tensor) -> None:
        """Replace `tensor`, in every worker, by the leader's."""
        self._collective(lambda: distributed.broadcast(tensor, 0))

    def broadcast_text(self, text: str) -> str:
        """The leader's text."""
        data = text.encode()
        self.broadcast(size := torch.tensor(len(data), device=self.device))
        # The spare byte is there because a tensor cannot be made from an empty buffer.
        padded = torch.frombuffer(bytearray(data.ljust(int(size) + 1)), dtype=torch.uint8).to(self.device)
        self.broadcast(padded)
        return padded[:-1].cpu().numpy().tobytes().decode()

    def gather_text(self, text: str) -> list[str]:
        """Every worker's text, by rank."""
        data = text.encode()
        sizes = torch.zeros(self.count, dtype=torch.int64, device=self.device)
        sizes[self.rank] = len(data)
        self.sum(sizes)
        # Each fills its own part of a buffer of zeros. The last byte is spare, as in `broadcast_text`.
        starts = [0, *sizes.cumsum(0).tolist()]
        buffer = bytearray(starts[-1] + 1)
        buffer[starts[self.rank] : starts[self.rank + 1]] = data
        self.sum(joined := torch.frombuffer(buffer, dtype=torch.uint8).to(self.device))
        all_bytes = joined.cpu().numpy().tobytes()
        return [all_bytes[start:end].decode() for start, end in pairwise(starts)]

    def meet(self) -> None:
        """A barrier: wait until every worker has called this."""
        present = torch.ones(1, device=self.device)
        self.sum(present)
        present.item()

    def share(self, users: Sequence[str], cost: Callable[[str], float]) -> list[str]:
        """This worker's users. Each goes, largest workload first, to the least loaded worker."""
        if self.count == 1:
            return list(users)
        loads, own_users = [(0.0, rank) for rank in range(self.count)], []
        for user_cost, user in sorted(((cost(user), user) for user in users), reverse=True):
            load, rank = loads[0]
            heapq.heapreplace(loads, (load + user_cost, rank))
            if rank == self.rank:
                own_users.append(user)
        return own_users

    def _collective(self, call: Callable[[], object]) -> None:
        if self.count > 1:
            try:
                call()
            except RuntimeError as error:
                raise WorkerLostError from error
