"""The nodes as the server reaches them, through Flower's grid."""

import threading
import time
from collections.abc import Iterator
from queue import Empty, SimpleQueue

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from fedvox.deploy.flower.messages import read_reply, request_content
from fedvox.deploy.flower.polling import pause_since
from fedvox.deploy.protocol import RoundRequest
from fedvox.deploy.server.connection import Reply
from fedvox.errors import log

_MOST_POLLS_A_SECOND = 20  # for all nodes together

_IF_REFUSED = (
    "Flower turns away a node whose key is not registered, or whose clock is 5 s ahead or 305 s behind."
)


class GridNodes:
    def __init__(self, grid: Grid, expected: int, timeout: float) -> None:
        self._grid, self._expected, self._timeout = grid, expected, timeout

    def online(self, fewest: int, patient: bool = False) -> list[int]:
        started, said = time.monotonic(), None
        while len(nodes := sorted(self._grid.get_node_ids())) < fewest:
            if time.monotonic() > started + self._timeout and not patient:
                break
            if said != (said := len(nodes)):
                log.info(f"Waiting for nodes: {said} of {self._expected} are connected. {_IF_REFUSED}")
            time.sleep(pause_since(started))
        return nodes

    def ask(
        self, nodes: list[int], request: RoundRequest, weights: bytes | None, seconds: float
    ) -> Iterator[Reply]:
        """Flower's `pull_messages` waits for each upload that has begun, so every node gets a thread."""
        content = request_content(request, weights)
        kind, group = (MessageType.TRAIN, str(request.round + 1)) if weights else (MessageType.QUERY, "")
        messages = [Message(content, node, kind, ttl=seconds, group_id=group) for node in nodes]
        sent = dict(zip(nodes, self._grid.push_messages(messages), strict=False))
        waiting = {node for node, message_id in sent.items() if message_id}
        started, ended = time.monotonic(), threading.Event()
        arrived: SimpleQueue[tuple[int, Message | Exception]] = SimpleQueue()

        def pull(node: int) -> None:
            try:
                while not ended.wait(max(pause_since(started), len(waiting) / _MOST_POLLS_A_SECOND)):
                    for message in self._grid.pull_messages([sent[node]]):
                        if message.metadata.reply_to_message_id == sent[node]:
                            return arrived.put((node, message))
            except Exception as error:
                arrived.put((node, error))

        for node in sorted(waiting):
            threading.Thread(target=pull, args=(node,), daemon=True).start()
        try:
            while waiting:
                left = started + seconds - time.monotonic()
                try:
                    node, message = arrived.get(timeout=min(max(left, 0), self._timeout))
                except Empty:
                    if left <= self._timeout:
                        return
                    log.info(f"Still waiting for the nodes {sorted(waiting)}.")
                    continue
                waiting.remove(node)
                if reply := _read(node, message):
                    yield reply
        finally:
            ended.set()


def _read(node: int, message: Message | Exception) -> Reply | None:
    if isinstance(message, Exception) or message.has_error():
        reason = message if isinstance(message, Exception) else message.error.reason
        log.warning(f"Flower reports of node {node}: {str(reason)[:200]!r}")
    elif message.metadata.src_node_id == node:
        try:
            return Reply(node, *read_reply(message.content))
        except (KeyError, ValueError):
            log.warning(f"The reply of node {node} is refused: it is not one of fedvox's.")
    return None
