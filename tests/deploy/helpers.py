"""A deployed run whose nodes are calls in this process: everything but Flower."""

from functools import partial

from fedvox.data.manifest import Manifest
from fedvox.deploy.node import answer
from fedvox.deploy.server import DeployedTrainer, Reply
from fedvox.deploy.settings import deployable
from fedvox.deploy.tryout import deal
from fedvox.report.pages import write_run_reports
from fedvox.runs.folder import RunFolder
from fedvox.runs.inputs import open_inputs
from fedvox.runs.recipe_files import load_recipe
from fedvox.runs.results import Run
from fedvox.runs.training import run


class Calls:
    """`tamper(reply, order)` may change a round's reply, or return None to lose it."""

    def __init__(self, recipe, overrides=None, nodes=3, tamper=lambda reply, order: reply):
        resolved = open_inputs(load_recipe(recipe, overrides)).recipe
        self.recipe, self.tamper, self.sent, self.replies = deployable(resolved), tamper, [], []
        manifests = deal(Manifest(resolved.data.train), nodes, recipe.parent)
        self.configs = [{"manifest": str(path)} for path in manifests.values()]

    def online(self, everyone):
        return list(range(len(self.configs)))

    def ask(self, nodes, order, weights):
        self.sent.append((order, weights))
        for node in nodes:
            reply = Reply(node, *answer(self.recipe, self.configs[node], order, weights))
            if weights:
                self.replies.append(reply)
                reply = self.tamper(reply, order)
            if reply:
                yield reply

    def train(self, out, node_speakers=12):
        kind = partial(DeployedTrainer, nodes=self, node_speakers=node_speakers)
        run(self.recipe, RunFolder(out), write_run_reports, kind=kind)
        return Run.open(out)
