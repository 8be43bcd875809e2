"""The Gaussian mechanism: adding the noise to a round's sum and counting the round, as one step."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedvox.errors import FedvoxError
from fedvox.privacy.gaussian import DrawnAhead
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Ledger
from fedvox.privacy.mechanism.clipped_sum import ClippedSum, RoundTerms
from fedvox.privacy.mechanism.clipping import Clipper, matching
from fedvox.privacy.plan import Plan
from fedvox.privacy.settings import LARGEST_CLIP, SMALLEST_CLIP, PrivacySettings


class Mechanism:
    """Releases noised means of users' deltas, and counts each release.

    It releases only a `ClippedSum` that was made under the terms which it gave for this round. One user
    moves that by at most C, and every coordinate gets noise of deviation z * C. So the releases together are
    as private as `ledger` says, against anyone without the key. An empty cohort is noised and counted too.

    The round's number is the ledger's count, so one object cannot use a round's noise twice. All workers
    draw the same noise, after the sum. `clip` is where an adaptive bound has got to, in a run that resumes.

    With `ahead`, a round's noise is drawn while its cohort trains. It then cannot depend on the sum, so a
    secret `key` must be one that no other object has.
    """

    def __init__(
        self,
        settings: PrivacySettings,
        plan: Plan,
        layers: Mapping[str, int],
        key: Key,
        ledger: Ledger,
        clip: float | None = None,
        ahead: bool = False,
    ) -> None:
        self.plan, self.ledger, self.clip = plan, ledger, clip or settings.clip
        self.deviations = np.zeros(len(layers))  # of the noise on the last sum, by layer
        # What correlated noise remembers of the deltas and of the votes. It is as secret as the key.
        self.past_noise = torch.zeros(plan.spend.bands - 1, sum(layers.values()) + 1)
        self._settings, self._key, self._clipper = settings, key, Clipper(settings, layers)
        self._terms: RoundTerms | None = None
        self._ahead = ahead and bool(plan.spend.noise_multiplier)
        self._drawn: DrawnAhead | None = None
        self._noised = np.zeros(len(layers))
        for pattern in settings.noise_layers or ["*"]:
            self._noised[matching(pattern, list(layers), "privacy.noise_layers")] = 1

    def next_round(self) -> RoundTerms:
        if self.ledger.rounds >= self.plan.spend.rounds:
            raise FedvoxError(f"All {self.plan.spend.rounds} planned rounds are spent.")
        self._terms = RoundTerms(self.plan, self.ledger.rounds, self._clipper.with_bound(self.clip))
        if self._ahead:
            sizes = dict(enumerate([*map(int, self._clipper.sizes), 1]))  # The votes come last.
            self._drawn = DrawnAhead.start(self._key, self._terms.number, sizes)
        return self._terms

    def release(self, summed: ClippedSum) -> Tensor:
        """The noised mean delta. It takes the place of the sum."""
        if summed.terms is not self._terms:
            raise ValueError("This sum was not clipped under the terms of the round that is to be released.")
        spend = self.plan.spend
        if summed.has_noise and not spend.nodes:
            raise ValueError("Under this plan the server adds the noise.")
        if not summed.has_noise:
            self._add_noise(summed)
        if spend.quantile_share:
            self._adapt_bound(0.5 + summed.votes.item() / spend.cohort)
        self.count_round()
        return summed.total.div_(spend.cohort)  # the expected size: the realised one is private

    def count_round(self) -> None:
        """End the round. Without a release, this is for one that nodes have spent in vain."""
        self._terms = self._drawn = None
        self.ledger = self.ledger.record(replace(self.plan.spend, rounds=1))

    def _add_noise(self, summed: ClippedSum) -> None:
        on_deltas, on_votes = self.plan.delta_and_vote_noise_std(self.clip or 0)
        self.deviations = self._noised * on_deltas
        if not (on_deltas or on_votes):
            return
        key = self._drawn or self._key.for_sum(
            summed.total.cpu().numpy().data, summed.votes.cpu().numpy().data
        )
        parts, self.past_noise = [*summed.layers, summed.votes], self.past_noise.to(summed.total.device)
        pasts = self.past_noise.split([len(each) for each in parts], dim=1)
        for layer, deviation in enumerate([*self.deviations.tolist(), on_votes]):
            if deviation:
                self.plan.add_server_noise(
                    parts[layer], deviation, key, summed.terms.number, layer, pasts[layer]
                )

    def _adapt_bound(self, unclipped: float) -> None:
        """C *= exp(-rate * (unclipped share - quantile)). Andrew et al., arXiv 1905.03871."""
        settings = self._settings
        assert self.clip and settings.quantile  # The settings ask for both.
        # Loud noise must not throw the bound far in one round. Limits nearer to [0, 1] would bias it.
        step = settings.quantile_rate * (min(max(unclipped, -1), 2) - settings.quantile)
        self.clip = min(max(self.clip * math.exp(-step), SMALLEST_CLIP), LARGEST_CLIP)
