"""Deployed runs whose nodes are calls in this process: everything but Flower."""

from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from typer.testing import CliRunner

import fedvox
from fedvox.cli.main import app
from fedvox.deploy.activity import Activity
from fedvox.deploy.flower.fleet import FleetConnection
from fedvox.deploy.node import clock
from fedvox.deploy.node.local import Node, NodeError, report_as
from fedvox.deploy.node.resident import resident_node
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.policy import PrivacyPolicy
from fedvox.deploy.protocol import Readiness, Status
from fedvox.deploy.server.connection import Reply
from fedvox.deploy.server.kind import Deployed, run_deployed
from fedvox.deploy.settings import RunOptions, deployable, nodes_add_noise
from fedvox.deploy.setup.layout import Deployment
from fedvox.deploy.tryout import accept_together, partition_speakers
from fedvox.manifest.index import Manifest
from fedvox.privacy.secure_sum.masks import signed_member
from fedvox.recipe.loading import load_recipe
from fedvox.runs.folder import RunFolder
from fedvox.runs.results import Run
from fedvox.training.setup.inputs import open_inputs
from tests.running import Stop

DEADLINE = 60
# With plain SGD the weights show each release. Everyone is drawn, so only the noise is random.
PLAIN = {"server.optimizer": "sgd", "server.momentum": 0, "server.lr": 1, "cohort": 12, "data.dev": None}
PLAIN |= {"model.blocks": 1}
AT_NODES = {"privacy.noise_at": "nodes", "privacy.population": 12, "rounds": 3, "client.steps": 1}


def stop_the_clock(monkeypatch):
    """Give the nodes a clock on which only waiting takes time."""
    time = SimpleNamespace(now=0.0)
    time.monotonic, time.sleep = lambda: time.now, lambda seconds: setattr(time, "now", time.now + seconds)
    monkeypatch.setattr(clock, "time", time)
    return time


def options_of(deployment):
    config = {key.replace("-", "_"): value for key, value in deployment.config().items() if key != "run"}
    return RunOptions(**config)


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def attempts(calls):
    return [sum(fedvox.node.spent(home=state.path).attempts.values()) for state in calls.states]


def faults_of(address, authority, key, count):
    """The first faults that a node reports, after which its operator stops it."""
    faults = []

    def fault(message):
        faults.append(message)
        if len(faults) == count:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        FleetConnection(address, authority, key, SimpleNamespace(fault=fault, update=dict, read=dict)).serve(
            None
        )
    return faults


class Calls:
    """A trusted server's nodes, which start anew for each message, so that a test can change their files.

    `tamper(reply, request)` may change a round's reply, or return None to lose it.
    """

    def __init__(self, recipe, overrides=None, nodes=3, tamper=lambda reply, request: reply):
        resolved = open_inputs(load_recipe(recipe, overrides)).recipe
        self.recipe, self.tamper, self.sent, self.replies = deployable(resolved), tamper, [], []
        manifests = partition_speakers(Manifest(resolved.data.train), nodes, recipe.parent)
        self.configs = [{"manifest": str(path)} for path in manifests.values()]
        self.options, self.activity, self.asked = RunOptions(nodes, 600, 12), Activity(recipe.parent), []

    def online(self, fewest, patient=False):
        return list(range(len(self.configs)))

    def answer(self, node, request, weights):
        config = {key: Path(path) for key, path in self.configs[node].items()}
        state = NodeState(config["manifest"].with_name("node-state"))
        try:
            with report_as(Status.MODEL), closing(Node(self.recipe, state=state, **config)) as started:
                return started.answer(request, weights)
        except NodeError as error:
            return error.status, b""

    def ask(self, nodes, request, weights, seconds=None):
        self.sent.append((request, weights))
        self.asked.append((nodes, weights is not None))
        for node in nodes:
            reply = Reply(node, *self.answer(node, request, weights))
            if weights:
                self.replies.append(reply)
                reply = self.tamper(reply, request)
            if reply:
                yield reply

    def train(self, out, **changes):
        options = replace(self.options, **changes)
        run_deployed(self.recipe, RunFolder(out), Deployed(self, options, self.activity))
        return Run.open(out)


class ResidentCalls(Calls):
    """Resident nodes of a real deployment folder. If they add the noise, they have accepted its policy."""

    def __init__(self, recipe, overrides=None, nodes=3, **options):
        super().__init__(recipe, overrides, nodes, **options)
        self.deployment, masked = Deployment(recipe.parent / "deployment"), nodes_add_noise(self.recipe)
        privacy = self.recipe.privacy
        changes = {"privacy.population": privacy.population, "privacy.noise_at": privacy.noise_at}
        fewest = privacy.colluders + 1 if masked else None
        fedvox.deploy(
            recipe, (overrides or {}) | changes, out=self.deployment.path, nodes=nodes, fewest_nodes=fewest
        )
        self.recipe, self.folder = load_recipe(self.deployment.recipe), self.deployment.node
        self.options, self.activity = options_of(self.deployment), self.deployment.activity
        self.states = [NodeState(recipe.parent / f"home-{number}") for number in range(nodes)]
        self.running = {}
        if masked:
            accept_together(self.states, self.deployment.policy)

    def __enter__(self):
        for node in range(self.options.nodes):
            self.start(node)
        return self

    def __exit__(self, *_):
        for node in reversed(list(self.running)):
            self.stop(node)

    def start(self, node, silence=nullcontext):
        stack = ExitStack()
        started = resident_node(self.folder, self.configs[node]["manifest"], self.states[node], silence)
        self.running[node] = stack, stack.enter_context(started)

    def stop(self, node):
        self.running.pop(node)[0].close()

    def online(self, fewest, patient=False):
        return sorted(self.running)

    def answer(self, node, request, weights):
        return self.running[node][1](request, weights)


class DishonestServer:
    """It has run one honest attempt, and sends the nodes what it likes."""

    def __init__(self, calls, run):
        self.calls, ask = calls, calls.ask

        def until_the_second(nodes, request, sent, seconds):
            if request.round == 1:
                self.request, self.weights = request, sent
                raise Stop
            return ask(nodes, request, sent)

        calls.ask = until_the_second
        with pytest.raises(Stop):
            calls.train(run)
        del calls.ask
        self.policy = PrivacyPolicy.read(calls.deployment.policy)
        self.fingerprint = calls.states[0].accepted().fingerprint

    def member(self, node):
        return Readiness.read(self.calls.answer(node, self.request, None)[1]).member

    def send(self, node, weights=None, **changes):
        return self.calls.answer(node, replace(self.request, **changes), weights or self.weights)

    def total(self, nodes, **changes):
        replies = [self.send(node, **changes) for node in nodes]
        assert {status for status, _ in replies} == {Status.READY}
        encoding = self.policy.encoding(changes.get("scoring", False))
        return encoding.decode(sum(np.frombuffer(payload, encoding.word) for _, payload in replies))

    def key_of_colluder(self, node):
        key = X25519PrivateKey.generate().public_key().public_bytes_raw()
        return signed_member(self.calls.states[node].identity(), key, self.fingerprint)
