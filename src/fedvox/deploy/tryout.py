"""Trying a deployment on one machine, with a manifest's speakers split among the nodes."""

import math
import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fedvox.deploy.flower.processes import Processes, free_ports
from fedvox.deploy.node.budget import TRAINING, SiteBudget, charges_of_node, place_of_node
from fedvox.deploy.node.state import NodeState
from fedvox.deploy.policy import DEADLINE_FACTOR, PrivacyPolicy
from fedvox.deploy.settings import RunOptions, deployable, nodes_add_noise
from fedvox.deploy.setup.folder import write_deployment
from fedvox.deploy.setup.layout import Deployment
from fedvox.errors import FedvoxError, log
from fedvox.experiments.dry_run import seconds_of_all_speakers
from fedvox.files import make_folder, write_json
from fedvox.manifest.index import Manifest
from fedvox.manifest.writing import write_manifest
from fedvox.privacy.held_out import split_users
from fedvox.privacy.people.ledger import open_ledger
from fedvox.privacy.people.register import RegisteredSpeakers, Standing
from fedvox.recipe.loading import load_recipe
from fedvox.recipe.schema import Recipe
from fedvox.runs.checkpoint import load_checkpoint
from fedvox.runs.entries import read_entry, remember_models
from fedvox.runs.folder import RunFolder
from fedvox.runs.identities import weights_digest
from fedvox.runs.lineage import SeenSpeakers
from fedvox.runs.specification import Purpose
from fedvox.training.held_out import check_held_out
from fedvox.training.setup.inputs import Inputs, open_inputs
from fedvox.training.setup.resume import check_resume, with_stored_revisions
from fedvox.training.setup.specification import is_synthetic, new_run

MOST_NODES = 32  # Each is a process with PyTorch.
_MARGIN = 2.5  # on a speaker's measured time
_PAUSE = 2.0  # seconds that a busy machine may keep a process waiting


def tryout(recipe: Recipe, run: RunFolder, nodes: int, timeout: float | None, deadline: float | None) -> None:
    inputs = open_inputs(_as_the_run_chose(recipe, run))
    train, masked = inputs.train, nodes_add_noise(inputs.recipe)
    if train is None or train.iid:
        raise FedvoxError("A try-out splits a manifest's speakers among its nodes. Set data.train to one.")
    if not 1 <= nodes <= (most := min(MOST_NODES, len(train.speakers))):
        raise FedvoxError(f"--nodes must be from 1 to {most} here, not {nodes}.")
    check_held_out(train, split_users(train.speakers, recipe.data.held_out)[1])
    # All speakers are at hand, so unlike a real server this can check them, and record them for later runs.
    recipe, seen, total = _admit(inputs, run)
    SiteBudget(train, recipe, NodeState(run.private)).check_models(inputs.seed_model, inputs.teacher.folder)
    node_speakers = math.ceil(len(train.speakers) / nodes)
    if masked and deadline is None:
        deadline = _measured_deadline(inputs, train, nodes)
        timeout = timeout and max(timeout, 2 * deadline)
        log.info(f"Every node will reply after {deadline:g} s. --deadline sets another time.")
    options = RunOptions(nodes, timeout, node_speakers, deadline=deadline)
    options = replace(options, synthetic=is_synthetic(train), total_epsilon=total)
    with TemporaryDirectory(prefix="fedvox-", ignore_cleanup_errors=True) as scratch:
        port, link_port = free_ports(2)
        deployment = Deployment(Path(scratch), port=port, link_port=link_port)
        write_deployment(deployment, recipe, run.path.absolute(), options)
        _refuse_another_run(deployment, run, options)
        manifests = partition_speakers(train, nodes, deployment.path)
        states = {name: NodeState(run.private.absolute() / name) for name in manifests}
        make_folder(run.path)  # A folder that `locked` has made would go again, for it holds no run yet.
        with run.locked():
            if masked:
                accept_together(list(states.values()), deployment.policy)
        with Processes(deployment, threads=1) as processes:
            log.info(f"Starting a SuperLink and {nodes} nodes on loopback.")
            processes.start_link()
            for name, manifest in manifests.items():
                processes.start_node(name, manifest, states[name])
            processes.run()
        if seen:  # In a resumed run, earlier rounds may have trained on others.
            write_json(run.speakers, seen.to_json(), private=True)
        link_model(run, list(states.values()))


def accept_together(states: list[NodeState], policy_file: Path) -> None:
    """What the operators of a real deployment do among themselves."""
    policy, roster = (
        PrivacyPolicy.read(policy_file),
        tuple(sorted(state.ensure_identity() for state in states)),
    )
    for state in states:
        state.accept(policy, roster, policy.epsilon)


def partition_speakers(train: Manifest, nodes: int, folder: Path) -> dict[str, Path]:
    """Each node's manifest, by the node's name."""
    manifests = {f"node-{number + 1}": folder / f"node-{number + 1}.jsonl" for number in range(nodes)}
    for number, path in enumerate(manifests.values()):
        rows = (row for speaker in train.speakers[number::nodes] for row in train.rows(speaker).tolist())
        write_manifest(path, map(train.__getitem__, rows), corpus=train.corpus, language=train.language)
    return manifests


def _as_the_run_chose(recipe: Recipe, run: RunFolder) -> Recipe:
    """With the settings that the first try-out in this folder has filled in."""
    if not run.recipe.is_file():
        return recipe
    stored, privacy = load_recipe(run.recipe).privacy, recipe.privacy
    names = ["population", "population_noise"] * (privacy.population is None)
    names += ["disjoint"] * (privacy.spent == "skip")
    privacy = privacy.model_copy(update={name: getattr(stored, name) for name in names})
    return recipe.model_copy(update={"privacy": privacy})


def _refuse_another_run(deployment: Deployment, run: RunFolder, options: RunOptions) -> None:
    """As the server would, but before the nodes' folders in that run have been changed."""
    if run.checkpoint.exists() and run.privacy.exists():
        inputs = open_inputs(with_stored_revisions(deployable(load_recipe(deployment.recipe)), run))
        spec, state, _ = load_checkpoint(run)
        check_resume(inputs, run, spec, state, Purpose(synthetic=options.synthetic))


def _admit(inputs: Inputs, run: RunFolder) -> tuple[Recipe, SeenSpeakers | None, float]:
    """Refuse what `train` would refuse. It reserves nothing, because the nodes do.

    Returns the recipe to deploy, the speakers of a new run's model, and the people's largest total if they
    are in other runs too.
    """
    assert inputs.train  # The caller has refused a recipe without it.
    if run.checkpoint.exists():
        return inputs.recipe, None, (run.statement() or {}).get("total_epsilon") or 0.0
    with open_ledger(commit=False) as ledger:
        planned, total = new_run(inputs, Purpose(), ledger), 0.0
        users = RegisteredSpeakers.joined(*(people for _, people in planned.bill))
        persons, privacy = users[users.standing != Standing.SYNTHETIC], planned.spec.recipe.privacy
        if privacy.delta and any(charge.spends for charge, _ in ledger.charges_of(persons)):
            for charge, people in planned.bill:
                ledger.record(charge, people)
            total = ledger.total(persons, privacy.delta)
    # Under privacy.spent=skip the nodes then leave the earlier models' speakers out.
    privacy = privacy.model_copy(
        update={"disjoint": privacy.disjoint or bool(planned.spec.lineage.set_aside)}
    )
    return inputs.recipe.model_copy(update={"privacy": privacy}), planned.seen, total


def link_model(run: RunFolder, states: list[NodeState]) -> None:
    """Tell the ledger of people that the model holds the nodes' speakers."""
    entry = read_entry(run)
    assert entry  # The server has written it.
    with open_ledger() as ledger:
        charges = [charge for state in states for charge in charges_of_node(ledger, place_of_node(state))]
        keys = {*entry.earlier, *(charge.key for charge in charges if charge.purpose == TRAINING)}
        (entry := entry.model_copy(update={"earlier": sorted(keys)})).write(run)
        remember_models(ledger, run, entry)
        if known := ledger.model(digest := weights_digest(run.model)):  # So no later run charges it again.
            ledger.remember_model(digest, known._replace(facts=known.facts | {"traced": True}))


def _measured_deadline(inputs: Inputs, train: Manifest, nodes: int) -> float:
    """Every speaker gets the time that the one with the most audio needs while the nodes share the cores."""
    client = inputs.recipe.client
    audio = np.array([train.durations[train.rows(speaker)].sum() for speaker in train.speakers])
    audio = np.minimum(audio, client.batch_seconds * (client.steps or client.step_limit or math.inf))
    longest = seconds_of_all_speakers(inputs) * audio.max() / audio.sum()
    sharing = max(1, nodes / (os.cpu_count() or 1))
    speakers_times = math.ceil(len(audio) / nodes) * _MARGIN * sharing * longest + _PAUSE
    return float(math.ceil(DEADLINE_FACTOR * speakers_times))
