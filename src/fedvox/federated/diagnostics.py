"""Statistics of a round's updates before noise. The privacy guarantee does not cover them."""

from typing import Any

import numpy as np

from fedvox.federated.client import Update

_TOTALS = ("cohort", "failed", "deltas", "steps", "loss", "repeats")
_BY_LAYER = ("norm", "norm_squared", "clipped", "bound", "gradient_steps", "gradient_norm", "within")


class DiagnosticSums:
    """Sums over users, in one vector that can travel with the round's all-reduce."""

    def __init__(self, layers: int) -> None:
        self.vector = np.zeros(len(_TOTALS) + len(_BY_LAYER) * layers)
        totals, by_layer = np.split(self.vector, [len(_TOTALS)])
        self._sums = dict(
            zip(_TOTALS + _BY_LAYER, [*totals[:, None], *by_layer.reshape(-1, layers)], strict=True)
        )

    def add(self, **amounts: float | np.ndarray) -> None:
        for name, amount in amounts.items():
            self._sums[name] += amount

    def add_user(
        self,
        update: Update,
        norms: np.ndarray,
        factors: np.ndarray,
        bounds: np.ndarray,
        repeated_norms: np.ndarray | None,
    ) -> None:
        """Count a finite delta. `repeated_norms` come from training its user again with other randomness."""
        bounds = np.nan_to_num(bounds, posinf=0)
        self.add(deltas=1, norm=norms, norm_squared=norms**2, clipped=factors < 1, bound=bounds)
        if repeated_norms is not None and np.isfinite(repeated_norms).all():
            self.add(repeats=1, within=(norms - repeated_norms) ** 2 / 2)
        for loss, (layers, gradients) in zip(update.losses, update.gradient_norms, strict=True):
            self.add(steps=1, loss=loss.item())
            self._sums["gradient_steps"][layers] += 1
            self._sums["gradient_norm"][layers] += gradients.cpu().numpy()

    def summary(self) -> dict[str, Any]:
        """The cohort's size, failures and mean loss, and under `layers` a mean over users for each layer."""

        def mean(name: str, over: str) -> np.ndarray:
            return self._sums[name] / np.maximum(self._sums[over], 1)

        norm, within = mean("norm", "deltas"), mean("within", "repeats")
        return {
            "cohort": int(self._sums["cohort"][0]),
            "failed": int(self._sums["failed"][0]),
            "loss": float(mean("loss", "steps")[0]),
            "layers": {
                "delta_norm": norm,
                "bound": mean("bound", "deltas"),
                "clipped_share": mean("clipped", "deltas"),
                "gradient_norm": mean("gradient_norm", "gradient_steps"),
                "variance_within": within,
                # The variance among a cohort's norms is that within a user plus that between users.
                "variance_between": np.maximum(mean("norm_squared", "deltas") - norm**2 - within, 0),
            },
        }
