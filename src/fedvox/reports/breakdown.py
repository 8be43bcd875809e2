"""The dev set's groups, such as accents, before and after training."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fedvox.evaluation.evidence import Against, GroupScore, outcome


@dataclass(frozen=True)
class Breakdown:
    groups: dict[str, dict[str, GroupScore]]  # by key, and then by value

    @classmethod
    def of(cls, evaluation: Mapping[str, Any]) -> "Breakdown":
        """`evaluation` is empty without a dev set."""
        return cls(
            {
                key: {label: _group(each) for label, each in groups.items()}
                for key, groups in evaluation.get("groups", {}).items()
            }
        )

    @property
    def compared(self) -> bool:
        return any(each.against for each in self._all)

    @property
    def widest(self) -> float:
        """The right end of the scale that all groups share."""
        before = [each.against.wer for each in self._all if each.against]
        return 1.04 * max([1, *before, *(each.wer for each in self._all)])

    @property
    def worse(self) -> list[tuple[str, str]]:
        """The key and the value of each group that got worse."""
        return [
            (key, label)
            for key, groups in self.groups.items()
            for label, each in groups.items()
            if self.judgement(each) == "worse"
        ]

    @staticmethod
    def judgement(group: GroupScore) -> str:
        if group.too_small:
            return "too small to judge"
        return outcome(group.against, group.speakers) if group.against else ""

    @property
    def _all(self) -> list[GroupScore]:
        return [each for groups in self.groups.values() for each in groups.values()]


def _group(stored: Mapping[str, Any]) -> GroupScore:
    against = stored["against"] and Against(**stored["against"])
    return GroupScore(**{**stored, "against": against})
