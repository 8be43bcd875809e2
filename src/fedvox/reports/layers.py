"""A run's diagnostics by block and layer type. They are taken before noise: no epsilon covers them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# Title, explanation, and whether it is a share of a total, a share of users or a magnitude.
_QUANTITIES = {
    "delta_norm": ("Delta norm", "The norm of a user's update before clipping.", "magnitude"),
    "gradient_norm": ("Gradient norm", "M: the length of a training step's gradient.", "magnitude"),
    "clipped_share": ("Share clipped", "The share of users clipped in this layer.", "fraction"),
    "signal_to_noise": ("Signal to noise", "The mean clipped delta's norm over the noise's.", "magnitude"),
    "trust_ratio": ("Trust ratio", "R: the optimizer's factor on the layer's step.", "magnitude"),
    "variance_within": ("Variance within a user", "Of the delta norm, over two local runs.", "magnitude"),
    "variance_between": ("Variance between users", "Of the delta norm: total minus within.", "magnitude"),
    "noise_term": ("Share of the noise term", "C²σ²R²d in the convergence bound; d is the size.", "part"),
    "clipping_term": ("Share of the clipping term", "M² over the square of the layer's bound.", "part"),
}


@dataclass(frozen=True)
class Shade:
    layer: str
    text: str
    level: float  # from 0 to 1


@dataclass(frozen=True)
class Row:
    kind: str
    by_block: list[Shade | None]  # empty for a layer outside the blocks
    overall: Shade  # its level is the length of a bar


@dataclass(frozen=True)
class HeatMap:
    title: str
    note: str
    summary: str  # how a row's blocks are combined
    blocks: list[int]
    rows: list[Row]
    scale: tuple[str, str]


def layer_means(diagnostics: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Each quantity that the run has, by layer, from means over its diagnosed rounds. NaN where undefined."""
    # A round without a usable delta measured nothing.
    rounds = [each["layers"] for each in diagnostics["rounds"] if _measured(each["layers"])]
    if not rounds:
        return {}
    with np.errstate(all="ignore"):
        means = {name: np.array([each[name] for each in rounds], float).mean(0) for name in rounds[0]}
        if "noise_norm" in means and means["noise_norm"].any():
            means["signal_to_noise"] = means["signal_norm"] / means["noise_norm"]
            # The noise norm is C·sigma·sqrt(d), or 0 in a layer that gets none.
            means["noise_term"] = _shares((means["trust_ratio"] * means["noise_norm"]) ** 2)
        if "bound" in means and means["bound"].any():
            means["clipping_term"] = _shares((means["gradient_norm"] / means["bound"]) ** 2)
        else:
            means.pop("clipped_share", None)
    if (means["trust_ratio"] == 1).all():  # The optimizer has none.
        del means["trust_ratio"]
    return {name: np.where(np.isfinite(values), values, np.nan) for name, values in means.items()}


def layer_type_and_block(layer: str) -> tuple[str, int | None]:
    """A layer's type and block: the first number in its name is the block, and * takes its place."""
    parts = layer.split(".")
    for at, part in enumerate(parts):
        if part.isdecimal():
            return ".".join([*parts[:at], "*", *parts[at + 1 :]]), int(part)
    return layer, None


def heat_maps(diagnostics: Mapping[str, Any]) -> list[HeatMap]:
    means, layers = layer_means(diagnostics), list(diagnostics["layers"])
    return [_heat_map(*about, layers, means[name]) for name, about in _QUANTITIES.items() if name in means]


def _heat_map(title: str, note: str, unit: str, layers: Sequence[str], values: np.ndarray) -> HeatMap:
    def text(value: float) -> str:
        if np.isnan(value):
            return "–"
        return f"{value:.3g}" if unit == "magnitude" else f"{value:.1%}"

    # Only blocks are shaded, so a large layer outside them must not use up the scale.
    in_block = [layer_type_and_block(layer)[1] is not None for layer in layers]
    levels, scale = _levels(np.where(in_block, values, np.nan), unit)
    kinds: dict[str, dict[int | None, Shade]] = {}
    numbers: dict[str, list[float]] = {}
    for layer, value, level in zip(layers, values, levels, strict=True):
        kind, block = layer_type_and_block(layer)
        kinds.setdefault(kind, {})[block] = Shade(layer, text(value), level)
        numbers.setdefault(kind, []).extend([] if np.isnan(value) else [value])
    combine = np.sum if unit == "part" else np.mean
    overall = {kind: float(combine(found)) if found else np.nan for kind, found in numbers.items()}
    longest = 1 if unit == "fraction" else max((each for each in overall.values() if each > 0), default=1)
    blocks = sorted({block for shades in kinds.values() for block in shades if block is not None})
    rows = [
        Row(
            kind,
            [] if None in shades else [shades.get(block) for block in blocks],
            Shade(kind, text(overall[kind]), float(np.nan_to_num(overall[kind] / longest))),
        )
        for kind, shades in kinds.items()
    ]
    rows.sort(key=lambda row: not row.by_block)
    return HeatMap(
        title, note, "sum" if unit == "part" else "mean", blocks, rows, (text(scale[0]), text(scale[1]))
    )


def _levels(values: np.ndarray, unit: str) -> tuple[np.ndarray, tuple[float, float]]:
    """Shades from 0 to 1, and the values at both ends. Magnitudes are shaded by their logarithm."""
    shown = values[values > 0]
    if unit == "fraction" or not len(shown):
        return np.nan_to_num(values), (0, 1)
    high = shown.max()
    if unit == "part":
        return np.nan_to_num(values / high), (0, high)
    low = min(max(shown.min(), high / 1e4), high / 2)
    return np.nan_to_num(np.log(np.maximum(values, low) / low) / np.log(high / low)), (low, high)


def _measured(layers: Mapping[str, Any]) -> bool:
    return any(layers.get("delta_norm", layers["gradient_norm"]))


def _shares(terms: np.ndarray) -> np.ndarray:
    return terms / terms[np.isfinite(terms)].sum()
