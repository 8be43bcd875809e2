"""Trying a deployment on one machine, with a manifest's speakers split among the nodes."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

from fedvox.deploy.flower.loopback import LocalFederation, free_ports
from fedvox.deploy.node.state import AcceptedPolicy, NodeState
from fedvox.deploy.policy import PrivacyPolicy
from fedvox.deploy.settings import RunOptions, deployable
from fedvox.deploy.setup.folder import Deployment
from fedvox.errors import FedvoxError, log
from fedvox.experiments.dry_run import seconds_of_all_speakers
from fedvox.files import make_folder, write_json
from fedvox.manifest.index import Manifest, write_manifest
from fedvox.recipe.loading import load_recipe
from fedvox.recipe.schema import Recipe
from fedvox.runs.folder import RunFolder
from fedvox.runs.specification import Purpose
from fedvox.training.setup.inputs import open_inputs
from fedvox.training.setup.specification import is_synthetic, new_run

MOST_NODES = 32  # Each is a process with PyTorch.


def tryout(recipe: Recipe, run: RunFolder, nodes: int, timeout: float, deadline: float | None) -> None:
    if run.recipe.is_file() and recipe.privacy.population is None:  # It stays as the run has chosen it.
        privacy = recipe.privacy.model_copy(update={"population": load_recipe(run.recipe).privacy.population})
        recipe = recipe.model_copy(update={"privacy": privacy})
    deployable(recipe)  # refuses what cannot be deployed, before anything is timed
    inputs = open_inputs(recipe)
    train, masked = inputs.train, recipe.privacy.noise_at == "nodes"
    if train is None or train.iid:
        raise FedvoxError("A try-out splits a manifest's speakers among its nodes. Set data.train to one.")
    if not 1 <= nodes <= (most := min(MOST_NODES, len(train.speakers))):
        raise FedvoxError(f"--nodes must be from 1 to {most} here, not {nodes}.")
    # All speakers are at hand, so unlike a real server this can check them, and record them for later runs.
    seen = None if run.checkpoint.exists() else new_run(inputs, Purpose()).seen
    if masked and deadline is None:  # The nodes share this machine, and may have one core among them.
        deadline = math.ceil(2 * seconds_of_all_speakers(inputs)) + 2.0
        timeout = max(timeout, 2 * deadline)
        log.info(f"Every node will reply after {deadline:g} s. --deadline sets another time.")
    options = RunOptions(
        nodes, timeout, len(train.speakers), deadline=deadline, synthetic=is_synthetic(train)
    )
    with TemporaryDirectory(prefix="fedvox-", ignore_cleanup_errors=True) as scratch:
        port, link_port = free_ports(2)
        deployment = Deployment(Path(scratch), port=port, link_port=link_port)
        deployment.write(inputs.recipe, run.path.absolute(), options)
        manifests = partition_speakers(train, nodes, deployment.path)
        homes = {name: NodeState(run.private.absolute() / name) for name in manifests}
        if masked:
            make_folder(run.path)  # A folder that `locked` has made would go again, for it holds no run yet.
            with run.locked():
                pin_together(list(homes.values()), deployment.node / "terms.json")
        with LocalFederation(deployment) as federation:
            log.info(f"Starting a SuperLink and {nodes} nodes on loopback.")
            federation.start_link()
            federation.register(list(manifests))
            for name, manifest in manifests.items():
                federation.start_node(name, manifest, homes[name].path)
            federation.run()
            if masked and (late := sum(home.ledger().overruns for home in homes.values())):
                log.warning(
                    f"Of the nodes' replies, {late:,} came after the deadline, which would tell a server of "
                    "their cohorts. Give a longer --deadline."
                )
            if seen:  # In a resumed run, earlier rounds may have trained on others.
                write_json(run.speakers, seen.to_json(), private=True)
            if not (run.statement() or {}).get("finished"):
                raise FedvoxError(f"The run ended early. Its log ends with:\n{federation.tail('run')}")


def pin_together(homes: list[NodeState], terms_file: Path) -> None:
    """What the operators of a real deployment do among themselves."""
    terms, roster = PrivacyPolicy.read(terms_file), tuple(sorted(home.make_identity() for home in homes))
    for home in homes:
        home.write_pin(AcceptedPolicy(terms, roster, terms.epsilon))


def partition_speakers(train: Manifest, nodes: int, folder: Path) -> dict[str, Path]:
    """Each node's manifest, by the node's name."""
    manifests = {f"node-{number + 1}": folder / f"node-{number + 1}.jsonl" for number in range(nodes)}
    for number, path in enumerate(manifests.values()):
        rows = (row for speaker in train.speakers[number::nodes] for row in train.rows(speaker).tolist())
        write_manifest(path, map(train.__getitem__, rows), corpus=train.corpus, language=train.language)
    return manifests
