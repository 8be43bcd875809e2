"""A node that stays up, as a client of the SuperLink's fleet API.

It only pulls messages and pushes replies. It never asks for the server's bundle of code, and listens on no
port. These parts of Flower are private, so all of their use is in this file, and only tested versions are
accepted.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedvox.deploy.activity import Activity
from fedvox.deploy.flower.polling import LONGEST_PAUSE, pause_since
from fedvox.errors import FedvoxError, log

TESTED = "1.42.0"
if (_installed := metadata.version("flwr")) != TESTED:
    raise FedvoxError(
        f"A resident node uses private parts of Flower, and has been tested with {TESTED} only, not with "
        f"{_installed}. Run `pip install flwr=={TESTED}`."
    )

import httpx
from flwr.app import Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.constant import (
    HEARTBEAT_MAX_INTERVAL,
    HEARTBEAT_MIN_INTERVAL,
    HEARTBEAT_PATIENCE,
    SYSTEM_TIME_TOLERANCE,
    TIMESTAMP_TOLERANCE,
)
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import (
    ActivateNodeRequest,
    DeactivateNodeRequest,
    PullMessagesRequest,
    PushMessagesRequest,
)
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_object, inflatable_protobuf_utils, inflatable_utils
from flwr.supercore.interceptors.http.runtime_version import RuntimeVersionHttpInterceptor
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

_RETRY_SECONDS = 1.0
_BEAT_SECONDS = HEARTBEAT_MIN_INTERVAL / 3
_LONGEST_SILENCE = HEARTBEAT_PATIENCE * (HEARTBEAT_MAX_INTERVAL - HEARTBEAT_MIN_INTERVAL)  # about an hour
_PASSING = (502, 503, 504)  # from the gateway, while the SuperLink is down


class FleetConnection:
    def __init__(self, address: str, authority: Path, key: Path, activity: Activity) -> None:
        self._address, self._key_path, self._activity = address, key, activity
        secret = _read_key(key)
        self._public = public_key_to_bytes(secret.public_key())
        signing: list[Any] = [
            RuntimeVersionHttpInterceptor(component_name="SuperNode"),
            NodeAuthHttpInterceptor(secret, secret.public_key()),
        ]
        try:
            self._client = FleetHttpClient.from_server_address(
                address, False, authority.read_bytes(), signing
            )
        except (OSError, ValueError) as error:
            raise FedvoxError(f"Cannot use {authority} ({error}). Copy the folder node/ again.") from None
        self._client._client.follow_redirects = False  # The server could send it anywhere within the site.
        self._node = Node()  # Activation gives it its id.
        self._beating, self._silent_seconds, self._next_beat = threading.Lock(), 0.0, 0.0

    def serve(self, answer: Callable[[RecordDict], RecordDict]) -> None:
        """Answer messages until the process is ended. It outlives the server, and any number of runs.

        No refusal ends it. A service would start the node again, and the server could then time its start,
        which trains every speaker once, as often as it liked.
        """
        self._wait_until_missed()
        reported = None
        while True:
            try:
                with self._activated():
                    reported, last = None, time.monotonic()
                    while True:
                        if self._handle_next_message(answer):
                            last = time.monotonic()
                        time.sleep(pause_since(last))
            except Exception as error:
                if reported != (reported := str(error)):
                    self._activity.update(connected=False)
                    self._report(f"{self._cause(error)} This node keeps trying.")
            time.sleep(_RETRY_SECONDS)

    @contextmanager
    def silence(self, seconds: float) -> Iterator[None]:
        """Send nothing during work of this length. A heartbeat's delay would show when the work is done.

        Flower is told to expect none for that long. Longer work gets one each `_LONGEST_SILENCE`.
        """
        self._silent_seconds = min(seconds, _LONGEST_SILENCE)
        try:
            self._beat_if_due()
            online = self._silent_seconds + HEARTBEAT_PATIENCE * HEARTBEAT_MIN_INTERVAL
            self._activity.update(online_until=time.time() + online)
            yield
        finally:
            self._activity.update(online_until=None)
            with self._beating:
                self._silent_seconds = self._next_beat = 0.0

    def _wait_until_missed(self) -> None:
        """Flower takes a node that was killed during a `silence` for online until that has ended.

        If the node were back before the server had looked, the server would wait for its reply to the end.
        """
        seconds = (self._activity.read().get("online_until") or 0) + 2 * LONGEST_PAUSE - time.time()
        if seconds > 0:
            log.info(
                f"This node was killed during an attempt. It connects when that is over, in {seconds:.0f} s."
            )
            time.sleep(seconds)

    @contextmanager
    def _activated(self) -> Iterator[None]:
        request = ActivateNodeRequest(public_key=self._public, heartbeat_interval=HEARTBEAT_MIN_INTERVAL)
        self._node = Node(node_id=self._call(self._client.ActivateNode, request).node_id)
        log.info(f"Connected to {self._address} as node {self._node.node_id}.")
        self._activity.update(connected=True, faulty=False)
        leaving = threading.Event()

        def beat() -> None:
            while not leaving.wait(_BEAT_SECONDS):
                self._beat_if_due()

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            leaving.set()
            with suppress(httpx.HTTPError, ValueError):
                self._client.DeactivateNode(DeactivateNodeRequest(node_id=self._node.node_id))

    def _beat_if_due(self) -> None:
        with self._beating:  # `silence` waits here for a heartbeat that is under way.
            if time.monotonic() < self._next_beat:
                return
            silent = self._silent_seconds
            interval = HEARTBEAT_MIN_INTERVAL + silent / HEARTBEAT_PATIENCE
            request = SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=interval)
            with suppress(httpx.HTTPError, ValueError):  # The main loop reports what is wrong.
                self._client.SendNodeHeartbeat(request)
            self._next_beat = time.monotonic() + silent

    def _handle_next_message(self, answer: Callable[[RecordDict], RecordDict]) -> bool:
        """Pull a message, and push its reply. Returns whether there was one."""
        client, node, wire = self._client, self._node, inflatable_protobuf_utils
        pulled = self._call(client.PullMessages, PullMessagesRequest(node=node))
        if not pulled.messages_list:
            return False
        header, tree = pulled.messages_list[0].metadata, pulled.message_object_trees[0]
        # On a slow line an upload may time out again and again, long after the server has stopped waiting.
        run, call = header.run_id, partial(self._call, until=time.monotonic() + header.ttl)
        try:
            message = inflatable_utils.pull_and_inflate_object_from_tree(
                tree,
                wire.make_pull_object_fn_protobuf(partial(call, client.PullObject), node, run),
                wire.make_confirm_message_received_fn_protobuf(
                    partial(call, client.ConfirmMessageReceived), node, run
                ),
                return_type=Message,
                max_time=600,
                initial_backoff=0.05,
                backoff_cap=1,
            )
            message.metadata.__dict__["_message_id"] = tree.object_id
            reply = Message(answer(message.content), reply_to=message)
            reply.metadata.__dict__["_message_id"] = reply.object_id
            with inflatable_object.no_object_id_recompute():
                # Other nodes can read the time that is reported here, and it would tell of this one's cohort.
                request = PushMessagesRequest(
                    node=node,
                    messages_list=[message_to_proto(remove_content_from_message(reply))],
                    message_object_trees=[inflatable_object.get_object_tree(reply)],
                    clientapp_runtime_list=[0.0],
                )
                pushed = call(client.PushMessages, request)
                inflatable_utils.push_objects(
                    inflatable_object.get_all_nested_objects(reply),
                    wire.make_push_object_fn_protobuf(
                        partial(call, client.PushObject), node, run, pushed.session_id
                    ),
                    object_ids_to_push=set(pushed.objects_to_push),
                )
        except Exception as error:  # Its run has ended, say. The server counts this node as missing.
            self._report(f"A message was dropped: {type(error).__name__}: {str(error)[:200]!r}")
        return True

    def _call(self, method: Callable[[Any], Any], request: Any, until: float = math.inf) -> Any:
        """Wait out a server that is down. Flower's own client gives up if it dies during a TLS handshake."""
        said = False
        while True:
            try:
                response = method(request)
            except httpx.HTTPError as error:
                if isinstance(error, httpx.HTTPStatusError) and error.response.status_code not in _PASSING:
                    raise
                if time.monotonic() > until:
                    raise
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    raise FedvoxError(
                        f"{self._address} does not have the deployment's certificate ({error}). Use the "
                        "--host that `fedvox deploy` was given, and its latest folder node/."
                    ) from None
                if said != (said := True):
                    reason = str(error).partition("\n")[0] or type(error).__name__
                    self._report(f"Cannot reach {self._address} ({reason}). Trying again until it answers.")
                    self._activity.update(connected=False)
            else:
                if said:
                    self._activity.update(connected=True, faulty=False)
                return response
            time.sleep(_RETRY_SECONDS)

    def _report(self, fault: str) -> None:
        log.warning(fault)
        self._activity.fault(fault)

    def _cause(self, error: Exception) -> str:
        if isinstance(error, FedvoxError):
            return str(error)
        if not isinstance(error, httpx.HTTPStatusError):
            return f"{self._address} does not answer as Flower {TESTED} does ({str(error)[:200]!r})."
        response = error.response
        if response.status_code == httpx.codes.PRECONDITION_FAILED:
            return (
                f"The server does not accept {self._key_path} yet: it is not registered, or is still in use."
            )
        if response.status_code == httpx.codes.UNAUTHORIZED and (fault := _clock_fault(response)):
            return fault
        return (
            f"{self._address} refuses this node (HTTP {response.status_code}). Have {self._key_path}.pub "
            "registered on the server, and stop any other node that uses the key."
        )


def _clock_fault(response: httpx.Response) -> str | None:
    try:
        ahead = (datetime.now(UTC) - parsedate_to_datetime(response.headers["date"])).total_seconds()
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    behind = TIMESTAMP_TOLERANCE + SYSTEM_TIME_TOLERANCE
    if 2 - behind < ahead < SYSTEM_TIME_TOLERANCE - 1:  # The header has whole seconds.
        return None
    return (
        f"This machine's clock is {abs(ahead):.0f} s {'ahead of' if ahead > 0 else 'behind'} the server's. "
        f"Flower refuses a node that is {SYSTEM_TIME_TOLERANCE} s ahead or {behind} s behind. Synchronise "
        "both clocks, with NTP for example."
    )


def _read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    with suppress(OSError, TypeError, ValueError, UnsupportedAlgorithm):
        if isinstance(
            key := serialization.load_ssh_private_key(path.read_bytes(), None), ec.EllipticCurvePrivateKey
        ):
            return key
    raise FedvoxError(
        f"{path} is not a node's key. `fedvox node identity` makes one, which is used without --key."
    )
