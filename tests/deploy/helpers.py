"""Deployed runs whose nodes are calls in this process: everything but Flower."""

from contextlib import ExitStack, closing
from pathlib import Path

import fedvox
from fedvox.deploy.node.local import Node, NodeError, report_as
from fedvox.deploy.node.resident import resident_node
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.protocol import Status
from fedvox.deploy.server.connection import Reply
from fedvox.deploy.server.kind import Deployed
from fedvox.deploy.settings import RunOptions, deployable
from fedvox.deploy.tryout import partition_speakers, pin_together
from fedvox.manifest.index import Manifest
from fedvox.recipe.loading import load_recipe
from fedvox.reports.pages import write_run_reports
from fedvox.runs.folder import RunFolder
from fedvox.runs.results import Run
from fedvox.training.run import run
from fedvox.training.setup.inputs import open_inputs

DEADLINE = 60


class Calls:
    """Nodes that start anew for each message, so that a test can change their files between rounds.

    `tamper(reply, request)` may change a round's reply, or return None to lose it.
    """

    def __init__(self, recipe, overrides=None, nodes=3, tamper=lambda reply, request: reply):
        resolved = open_inputs(load_recipe(recipe, overrides)).recipe
        self.recipe, self.tamper, self.sent, self.replies = deployable(resolved), tamper, [], []
        manifests = partition_speakers(Manifest(resolved.data.train), nodes, recipe.parent)
        self.configs = [{"manifest": str(path)} for path in manifests.values()]
        self.expected, self.fewest, self.asked = nodes, self.recipe.privacy.colluders + 1, []

    def online(self, fewest, patient=False):
        return list(range(len(self.configs)))

    def answer(self, node, request, weights):
        config = {key: Path(path) for key, path in self.configs[node].items()}
        labels = config["manifest"].with_name("node-labels")
        try:
            with report_as(Status.MODEL), closing(Node(self.recipe, labels=labels, **config)) as started:
                return started.answer(request, weights)
        except NodeError as error:
            return error.status, b""

    def ask(self, nodes, request, weights):
        self.sent.append((request, weights))
        self.asked.append((nodes, weights is not None))
        for node in nodes:
            reply = Reply(node, *self.answer(node, request, weights))
            if weights:
                self.replies.append(reply)
                reply = self.tamper(reply, request)
            if reply:
                yield reply

    def train(self, out, node_speakers=12):
        options = RunOptions(self.expected, 600, node_speakers, fewest_nodes=self.fewest, deadline=DEADLINE)
        run(self.recipe, RunFolder(out), write_run_reports, kind=Deployed(self, options))
        return Run.open(out)


class ResidentCalls(Calls):
    """Resident nodes of a real deployment folder. If they add the noise, they have pinned its terms."""

    def __init__(self, recipe, overrides=None, nodes=3, **options):
        super().__init__(recipe, overrides, nodes, **options)
        folder, masked = recipe.parent / "deployment", self.recipe.privacy.noise_at == "nodes"
        changes = (overrides or {}) | {"privacy.population": self.recipe.privacy.population}
        fedvox.deploy(recipe, changes, out=folder, nodes=nodes, fewest_nodes=self.fewest if masked else None)
        self.recipe, self.folder = load_recipe(folder / "app/recipe.yaml"), folder / "node"
        self.homes, self.running = (
            [NodeState(recipe.parent / f"home-{number}") for number in range(nodes)],
            {},
        )
        if masked:
            pin_together(self.homes, self.folder / "terms.json")

    def __enter__(self):
        for node in range(self.expected):
            self.start(node)
        return self

    def __exit__(self, *_):
        for node in reversed(list(self.running)):
            self.stop(node)

    def start(self, node):
        stack = ExitStack()
        started = resident_node(self.folder, self.configs[node]["manifest"], self.homes[node])
        self.running[node] = stack, stack.enter_context(started)

    def stop(self, node):
        self.running.pop(node)[0].close()

    def online(self, fewest, patient=False):
        return sorted(self.running)

    def answer(self, node, request, weights):
        return self.running[node][1](request, weights)
