"""Filling in and checking the options that say how long a round may take."""

import math
from dataclasses import replace

from fedvox.deploy.policy import DEADLINE_FACTOR, LONGEST_DEADLINE
from fedvox.deploy.settings import RunOptions, nodes_add_noise
from fedvox.deploy.setup.defaults import SHORTEST_DEADLINE, TIMEOUT
from fedvox.errors import FedvoxError
from fedvox.recipe.schema import Recipe

# By default a speaker gets a second for so many seconds of audio in their steps, within these bounds.
_AUDIO_A_SECOND, _SPEAKER_SECONDS = 100, (0.25, 10.0)


def with_defaults(recipe: Recipe, options: RunOptions) -> RunOptions:
    """They follow from the recipe alone, so that deploying it again gives nodes the same fingerprint."""
    privacy, nodes = recipe.privacy, options.nodes
    assert privacy.population  # The recipe is resolved.
    if not nodes_add_noise(recipe):
        if options.fewest_nodes is not None or options.deadline is not None:
            raise FedvoxError("--fewest-nodes and --deadline are for privacy.noise_at=nodes. Leave them out.")
        most = options.node_speakers or privacy.population
        return replace(options, timeout=float(options.timeout or TIMEOUT), node_speakers=most)
    fewest = options.fewest_nodes
    if fewest is None:
        fewest = max(privacy.colluders + 1, math.ceil(nodes / 2))
    if not privacy.colluders < fewest <= nodes:
        raise FedvoxError(
            f"With privacy.colluders={privacy.colluders}, give a --fewest-nodes from {privacy.colluders + 1} "
            f"to --nodes, {nodes}."
        )
    most = options.node_speakers or math.ceil(2 * privacy.population / nodes)
    deadline = options.deadline
    if deadline is None:
        deadline = max(SHORTEST_DEADLINE, math.ceil(DEADLINE_FACTOR * most * _speaker_seconds(recipe)))
        deadline = min(deadline, (options.timeout or LONGEST_DEADLINE) / 2)
    timeout = options.timeout or max(TIMEOUT, deadline + TIMEOUT / 2)
    if not 0 < deadline < min(timeout, LONGEST_DEADLINE):
        raise FedvoxError(
            f"--deadline is {deadline:g}, and must be above 0 and below --timeout, {timeout:g}, and 1e6."
        )
    times = replace(options, timeout=float(timeout), deadline=float(deadline))
    return replace(times, fewest_nodes=fewest, most_speakers=most, node_speakers=None)


def _speaker_seconds(recipe: Recipe) -> float:
    client, (least, most) = recipe.client, _SPEAKER_SECONDS
    audio = (client.steps or client.step_limit or 1) * client.batch_seconds
    return min(max(audio / _AUDIO_A_SECOND, least), most)
