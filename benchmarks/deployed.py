"""The bytes and the time of a deployed round, beside simulation's, with a trusted server.

    python benchmarks/deployed.py RECIPE [KEY=VALUE]... [--nodes 3]

The nodes reach the SuperLink through a relay that counts the bytes on the wire, TLS included. Memory is
resident memory after a tenth of the rounds and before the last. Masking is timed apart, at a million
parameters and ten nodes.
"""

import argparse
import json
import math
import mmap
import os
import socket
import socketserver
import threading
import time
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import fedvox
from fedvox.deploy.flower.processes import Processes, free_ports
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.settings import RunOptions
from fedvox.deploy.setup.defaults import LOOPBACK
from fedvox.deploy.setup.folder import write_deployment
from fedvox.deploy.setup.layout import Deployment
from fedvox.deploy.tryout import partition_speakers
from fedvox.manifest.index import Manifest
from fedvox.privacy.ledger import Spend
from fedvox.privacy.mechanism.clipped_sum import ClippedSum, RoundTerms
from fedvox.privacy.mechanism.clipping import Clipper
from fedvox.privacy.plan import plan_of
from fedvox.privacy.secure_sum.encoding import Encoding
from fedvox.privacy.secure_sum.masks import Masker, identity_of
from fedvox.privacy.secure_sum.shares import noised_vector
from fedvox.privacy.settings import PrivacySettings
from fedvox.recipe.loading import load_recipe, parse_overrides
from fedvox.runs.folder import RunFolder
from fedvox.training.setup.inputs import open_inputs


class Relay(socketserver.ThreadingTCPServer):
    """A TCP proxy on loopback that counts the bytes in each direction, and may slow each upload down."""

    daemon_threads = True
    upload_rate: float = math.inf  # bytes a second

    def __init__(self, target: int) -> None:
        super().__init__((LOOPBACK, 0), socketserver.BaseRequestHandler)
        self.target = target
        self.sizes: dict[str, list[int]] = {"up": [], "down": []}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: socket.socket, _: object) -> None:  # type: ignore[override]
        with suppress(OSError), socket.create_connection((LOOPBACK, self.target)) as link:
            threading.Thread(target=self._copy, args=(link, request, "down"), daemon=True).start()
            self._copy(request, link, "up")

    def _copy(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        with suppress(OSError):
            while data := source.recv(int(min(1 << 16, self.upload_rate))):
                time.sleep(len(data) / self.upload_rate if direction == "up" else 0)
                self.sizes[direction].append(len(data))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def resident_megabytes(federation: Processes, server: Path) -> dict[str, int]:
    """The memory of the largest node, and of all the server's processes together. It needs Linux."""
    nodes = {str(process.pid) for name, process in federation.processes.items() if name.startswith("node")}
    sizes = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"FLWR_HOME={server}".encode() in (process / "environ").read_bytes():
                sizes[process.name] = int((process / "statm").read_text().split()[1]) * mmap.PAGESIZE >> 20
    return {
        "node": max(sizes[pid] for pid in nodes),
        "server": sum(size for pid, size in sizes.items() if pid not in nodes),
    }


def masking_seconds(parameters: int = 10**6, nodes: int = 10) -> float:
    """One node's work on one thread: checking the keys, adding its noise, rounding and masking."""
    identities = [Ed25519PrivateKey.generate() for _ in range(nodes)]
    maskers = [Masker(key, list(map(identity_of, identities)), b"") for key in identities]
    members, spend = (
        [masker.member for masker in maskers],
        Spend("poisson", 1, 1500, 2, 1, nodes=nodes, colluders=1),
    )
    clipper = Clipper(PrivacySettings(clip=1), {"layer": parameters})
    summed = ClippedSum(RoundTerms(plan_of(spend), 0, clipper), torch.device("cpu"))
    torch.set_num_threads(1)
    started = time.perf_counter()
    maskers[0].check(members)
    maskers[0].mask(Encoding.fitting(spend).encode(noised_vector(summed, nodes)), members, b"")
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--nodes", type=int, default=3)
    arguments = parser.parse_intermixed_args()
    name, nodes = arguments.recipe, arguments.nodes
    changes = parse_overrides(arguments.overrides) | {"data.dev": None}
    with TemporaryDirectory() as scratch:
        folder, times = Path(scratch), []
        os.environ["FEDVOX_HOME"] = str(folder / "simulation")  # Both runs would not fit one budget.
        simulated = fedvox.train(
            name, changes, out=folder / "simulated", progress=lambda now: times.append(time.monotonic())
        )
        os.environ["FEDVOX_HOME"] = str(folder / "sites")
        recipe, run = open_inputs(load_recipe(name, changes)).recipe, RunFolder(folder / "run")
        port, link_port = free_ports(2)
        deployment = Deployment(folder / "deployment", port=port, link_port=link_port)
        write_deployment(deployment, recipe, run.path, RunOptions(nodes, timeout=600))
        manifests, relay = partition_speakers(Manifest(recipe.data.train), nodes, folder), Relay(link_port)
        snapshots = []  # the time and the bytes so far, whenever a round has been published
        memory = []
        with Processes(deployment, threads=1) as federation:
            federation.start_link()
            federation.deployment = replace(deployment, link_port=relay.server_address[1])
            for node, manifest in manifests.items():
                federation.start_node(node, manifest, NodeState(folder / node))
            federation.register_keys()
            federation.start("run", deployment.start())
            while len(snapshots) <= recipe.rounds:
                federation.check()
                if (run.statement() or {"rounds": -1})["rounds"] >= len(snapshots):
                    snapshots.append((time.monotonic(), sum(relay.sizes["up"]), sum(relay.sizes["down"])))
                    memory.append(resident_megabytes(federation, deployment.server))
                time.sleep(0.05)
        payload = json.loads(run.traffic.read_text().splitlines()[-1])
        seconds, up, down = (
            median(b - a for a, b in pairwise(column)) for column in zip(*snapshots, strict=True)
        )
        result = {
            "parameters": simulated.privacy["parameters"],
            "simulated_seconds": round(median(b - a for a, b in pairwise(times)), 2),
            "deployed_seconds": round(seconds, 2),
            "payload_bytes_up_a_node": payload["bytes_received"] // nodes,
            "wire_bytes_up_a_node": round(up / nodes),
            "wire_bytes_down_a_node": round(down / nodes),
            "megabytes_early": memory[recipe.rounds // 10],
            "megabytes_late": memory[-2],
            "masking_seconds_a_node": round(masking_seconds(), 3),
        }
        print(json.dumps(result))


if __name__ == "__main__":
    main()
