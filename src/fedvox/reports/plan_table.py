"""The result of `fedvox privacy plan`, and its table."""

from dataclasses import dataclass

from fedvox.privacy.accounting.epsilon import Accountant, rounded_up
from fedvox.privacy.ledger import Sampling


@dataclass(frozen=True)
class Trained:
    """The run that was trained. Its epsilon is the only one in a plan that is not extrapolated."""

    epsilon: float
    delta: float
    sigma: float
    cohort: int
    population: int
    rounds: int
    sampling: Sampling
    accountant: Accountant
    bands: int = 1


@dataclass(frozen=True)
class Row:
    """The users that one cohort needs under each accountant; None where the target is unreachable."""

    cohort: int
    noise_multiplier: float
    rdp_population: int | None
    pld_population: int | None
    pld_saving: float | None  # the share of RDP's population that PLD does without
    delta_too_large: bool  # delta is 1/population or more for one of the two
    epsilon_without_sampling: float | None = None  # against someone who learns the cohorts


@dataclass(frozen=True)
class Plan:
    trained: Trained
    extrapolated_epsilon: float
    delta: float
    upload_bytes: int | None  # per user and round
    rows: tuple[Row, ...]
    notes: tuple[str, ...]
    bands: int = 1  # of the extrapolation

    def heading(self) -> str:
        """Both epsilons in one text, so that neither the table nor the picture shows one alone."""
        run = self.trained
        return (
            f"Trained: epsilon {rounded_up(run.epsilon, 4)} at delta {run.delta:g} "
            f"({run.accountant.upper()}), "
            f"cohort {run.cohort:,} of {run.population:,} users\n"
            f"Extrapolated, not trained: epsilon {self.extrapolated_epsilon:g} at delta {self.delta:g}, "
            f"with the same sigma {run.sigma:.4g} and {run.rounds:,} rounds"
            + f", in {self.bands} bands"
            * (self.bands > 1)
        )

    def __str__(self) -> str:
        cells = [
            (
                "Cohort",
                "Noise multiplier",
                "Users (RDP)",
                "Users (PLD)",
                "PLD saves",
                "Epsilon without sampling",
            )
        ]
        for row in self.rows:
            rdp, pld = (self._users(count) for count in (row.rdp_population, row.pld_population))
            saving = "-" if row.pld_saving is None else f"{row.pld_saving:.0%}"
            unsampled = rounded_up(row.epsilon_without_sampling) if row.epsilon_without_sampling else "-"
            cells.append((f"{row.cohort:,}", f"{row.noise_multiplier:.4g}", rdp, pld, saving, unsampled))
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        table = ["   ".join(map(str.rjust, line, widths)) for line in cells]
        unknown = "give the number of trainable parameters to see it"
        upload = unknown if self.upload_bytes is None else f"{self.upload_bytes:,} bytes"
        return "\n".join(
            [self.heading(), "", *table, "", f"Upload per user and round: {upload}.", *self.notes]
        )

    def _users(self, count: int | None) -> str:
        if count is None:
            return "unreachable"
        return f"{'* ' if self.delta >= 1 / count else ''}{count:,}"
