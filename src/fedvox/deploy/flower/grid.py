"""The nodes as the server reaches them, through Flower's grid."""

import time
from collections.abc import Iterator

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from fedvox.deploy.flower.messages import read_reply, request_content
from fedvox.deploy.protocol import RoundRequest
from fedvox.deploy.server.connection import Reply
from fedvox.errors import log

POLL_SECONDS = 0.1
CHECK_FACTOR = 100  # A check fills the nodes' caches, so it may take so many times as long as a round.

_IF_REFUSED = (
    "Flower turns away a node whose key is not registered, or whose clock is 5 s ahead or 305 s behind."
)


class GridNodes:
    def __init__(self, grid: Grid, expected: int, timeout: float) -> None:
        self._grid, self.expected, self._timeout = grid, expected, timeout

    def online(self, fewest: int, patient: bool = False) -> list[int]:
        deadline, said = time.monotonic() + self._timeout, None
        while len(nodes := sorted(self._grid.get_node_ids())) < fewest:
            if time.monotonic() > deadline and not patient:
                break
            if said != (said := len(nodes)):
                log.info(f"Waiting for nodes: {said} of {self.expected} are connected. {_IF_REFUSED}")
            time.sleep(POLL_SECONDS)
        return nodes

    def ask(self, nodes: list[int], request: RoundRequest, weights: bytes | None) -> Iterator[Reply]:
        content = request_content(request, weights)
        kind, group = (MessageType.TRAIN, str(request.round + 1)) if weights else (MessageType.QUERY, "")
        seconds = self._timeout * (1 if weights or request.run else CHECK_FACTOR)
        messages = [Message(content, node, kind, ttl=seconds, group_id=group) for node in nodes]
        ids = self._grid.push_messages(messages)
        waiting = {each: node for each, node in zip(ids, nodes, strict=False) if each}
        deadline, reminder = time.monotonic() + seconds, time.monotonic() + self._timeout
        while waiting and (now := time.monotonic()) < deadline:
            if now > reminder:
                log.info(
                    f"Still checking the nodes {sorted(waiting.values())}. They may be filling their caches."
                )
                reminder += self._timeout
            time.sleep(POLL_SECONDS)
            for message in self._grid.pull_messages(list(waiting)):
                node = waiting.pop(message.metadata.reply_to_message_id, None)
                if node is not None and message.has_error():
                    log.warning(f"Flower reports of node {node}: {str(message.error.reason)[:200]!r}")
                if node is None or message.has_error() or message.metadata.src_node_id != node:
                    continue
                try:
                    yield Reply(node, *read_reply(message.content))
                except (KeyError, ValueError):
                    log.warning(f"The reply of node {node} is refused: it is not one of fedvox's.")
