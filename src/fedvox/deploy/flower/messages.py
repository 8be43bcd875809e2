"""Requests and replies as Flower's records."""

from collections.abc import Callable

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from pydantic import TypeAdapter

from fedvox.deploy.protocol import PROTOCOL, RoundRequest, Status
from fedvox.errors import log

_REQUEST = TypeAdapter(RoundRequest)


def request_content(request: RoundRequest, weights: bytes | None) -> RecordDict:
    return _content({"request": _REQUEST.dump_json(request)}, weights or b"")


def answering(
    answer: Callable[[RoundRequest, bytes | None], tuple[Status, bytes]],
) -> Callable[[RecordDict], RecordDict]:
    """A node's `answer` as a function from record to record."""

    def reply(content: RecordDict) -> RecordDict:
        if not _has_this_protocol(content):
            log.error(f"The server does not use protocol {PROTOCOL}. Install its version of fedvox here.")
            return _reply_content(Status.VERSION, b"")
        try:
            request = _REQUEST.validate_json(content.config_records["settings"]["request"])  # type: ignore[arg-type]
            weights = _payload(content) or None
        except (KeyError, ValueError):
            log.error("This node cannot read a message. Check that it has the server's version of fedvox.")
            return _reply_content(Status.ATTEMPT, b"")
        return _reply_content(*answer(request, weights))

    return reply


def read_reply(content: RecordDict) -> tuple[Status, bytes]:
    """Raises KeyError or ValueError if the content is not a reply."""
    if not _has_this_protocol(content):
        return Status.VERSION, b""
    return Status(content.config_records["settings"]["status"]), _payload(content)  # type: ignore[arg-type]


def _has_this_protocol(content: RecordDict) -> bool:
    """This comes first, because nothing else in another protocol's message is known."""
    return (
        "settings" in content.config_records and content.config_records["settings"].get("version") == PROTOCOL
    )


def _reply_content(status: Status, payload: bytes) -> RecordDict:
    return _content({"status": int(status)}, payload)


def _content(settings: dict[str, int | bytes], payload: bytes) -> RecordDict:
    content = RecordDict({"settings": ConfigRecord({**settings, "version": PROTOCOL})})
    if payload:  # Flower sends an array in chunks, and so has no limit on its size.
        content["tensors"] = ArrayRecord({"payload": Array("uint8", (len(payload),), "fedvox", payload)})
    return content


def _payload(content: RecordDict) -> bytes:
    return content.array_records["tensors"]["payload"].data if "tensors" in content else b""
