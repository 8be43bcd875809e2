"""Searches for the best path through a CTC model's logits [frames, symbols]. A path has a symbol a frame."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from fedvox.decoding.guides import Guide

_SYMBOLS_TRIED = 12  # the likeliest of each frame
_MARGIN = 20.0  # A hypothesis whose score is further than this below the best is dropped.


def greedy_path(logits: Tensor) -> list[int]:
    return logits.argmax(-1).tolist()


@dataclass(eq=False, slots=True)
class _Node:
    """A state of each guide, and where the symbols that have been tried lead from there, at what gain."""

    states: tuple[Any, ...]
    moves: dict[int, tuple[int, float]] = field(default_factory=dict)


# Its score, its node's number, the symbol of its last frame, and the hypothesis of the frame before.
_Hypothesis = tuple[float, int, int, Any]


class BeamSearch:
    """A Viterbi search for the path whose log probability, plus the guides' scores of its text, is highest.

    `pieces` gives the text of each symbol that has any, with a space for a break between words. The guides
    restrict nothing, so where they score nothing the result is the greedy path.
    """

    def __init__(self, pieces: Mapping[int, str], blank: int, guides: Sequence[Guide], beam: int) -> None:
        self._pieces, self._blank, self._guides, self._width = pieces, blank, guides, beam

    def __call__(self, logits: Tensor) -> list[int]:
        if logits.isnan().any():  # A diverged model's scores cannot be ranked.
            return greedy_path(logits)
        scores, symbols = logits.log_softmax(-1, torch.float32).topk(min(_SYMBOLS_TRIED, logits.shape[1]))
        graph = _Graph(self._pieces, self._guides)
        beam: list[_Hypothesis] = [(0.0, 0, self._blank, None)]
        for frame in zip(symbols.tolist(), scores.tolist(), strict=True):
            beam = self._extend(beam, list(zip(*frame, strict=True)), graph)
        last, path = max(beam, key=lambda each: each[0] + graph.finish(each[1])), []
        while last[3]:
            path.append(last[2])
            last = last[3]
        return path[::-1]

    def _extend(self, beam: list[_Hypothesis], frame: list[tuple[int, float]], graph: "_Graph") -> list[Any]:
        """The beam one frame later. Both it and the frame's symbols are sorted, best first."""
        found: dict[tuple[int, int], _Hypothesis] = {}
        floor, blank, nodes = -math.inf, self._blank, graph.nodes
        for hypothesis in beam:
            before, node, last, _ = hypothesis
            moves = nodes[node].moves
            for symbol, log_probability in frame:
                score, reached = before + log_probability, node
                if score < floor:
                    break
                if symbol != blank and symbol != last:
                    reached, gain = moves.get(symbol) or graph.move(node, symbol)
                    score += gain
                rival = found.get((reached, symbol))
                if rival is None or score > rival[0]:
                    found[reached, symbol] = score, reached, symbol, hypothesis
                    if score - _MARGIN > floor:
                        floor = score - _MARGIN
        ranked = sorted(found.values(), key=itemgetter(0), reverse=True)
        return [each for each in ranked[: self._width] if each[0] >= floor]


class _Graph:
    """The part of the guides' states that one clip's search has reached. Node 0 is the start."""

    def __init__(self, pieces: Mapping[int, str], guides: Sequence[Guide]) -> None:
        self._pieces, self._guides = pieces, guides
        self.nodes = [_Node(tuple(guide.start for guide in guides))]
        self._numbers = {self.nodes[0].states: 0}

    def move(self, node: int, symbol: int) -> tuple[int, float]:
        states, gain = self._read(node, self._pieces.get(symbol, ""))
        reached = self._numbers.setdefault(states, len(self.nodes))
        if reached == len(self.nodes):
            self.nodes.append(_Node(states))
        self.nodes[node].moves[symbol] = reached, gain
        return reached, gain

    def finish(self, node: int) -> float:
        states, gain = self._read(node, " ")
        return gain + sum(guide.finish(state) for guide, state in zip(self._guides, states, strict=True))

    def _read(self, node: int, text: str) -> tuple[tuple[Any, ...], float]:
        states, total = list(self.nodes[node].states), 0.0
        for place, guide in enumerate(self._guides):
            for character in text:
                states[place], gain = guide.read(states[place], character)
                total += gain
        return tuple(states), total
