"""A sweep's grid: from KEY=A,B,C arguments to one checked recipe and one folder name for each cell."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from fedvox.errors import FedvoxError
from fedvox.recipe.loading import as_text, load_recipe, parse_value
from fedvox.recipe.schema import WITHOUT_EFFECT, Recipe

MOST_CELLS = 10_000


@dataclass(frozen=True)
class Cell:
    values: dict[str, Any]  # by key of the grid, and the seed
    recipe: Recipe
    label: str  # for people; safe in a file name
    digest: str  # of all its settings, so a grid with more values or more keys finds the cell again

    def folder(self, out: Path) -> Path:
        return min(out.glob(f"*-{self.digest}"), default=out / f"{self.label}-{self.digest}")


def parse_grid(arguments: Iterable[str]) -> dict[str, list[Any]]:
    grid: dict[str, list[Any]] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        values = _split(text)
        if not equals or not all(values):
            raise FedvoxError(
                f"{argument!r} is not KEY=A,B,C. Write it without spaces or empty values; null clears a key."
            )
        if key in grid:
            raise FedvoxError(f"{key} is given twice. Put its values in one argument, as {key}=A,B,C.")
        grid[key] = [parse_value(key, value) for value in values]
    return grid


def cells_of(recipe: str | Path, grid: Mapping[str, Any], repeats: int) -> list[Cell]:
    """Every combination of the grid's values, each with `repeats` consecutive seeds."""
    axes = {
        key: list(each) if isinstance(each, list | tuple | range) else [each] for key, each in grid.items()
    }
    _check_size(axes, repeats)
    varied = [key for key in axes if len(axes[key]) > 1 and key != "seed"]
    cells: dict[str, Cell] = {}  # by digest: 1e-3 and 0.001 are one cell
    for combination in product(*axes.values()):
        values = dict(zip(axes, combination, strict=True))
        try:
            first = load_recipe(recipe, values)
        except FedvoxError as error:
            where = ", ".join(f"{key}={as_text(values[key])}" for key in varied)
            raise FedvoxError(
                f"{error} Nothing was trained{f' (the cell is {where})' * bool(where)}."
            ) from None
        for seed in range(first.seed, first.seed + repeats):
            seeded = first.model_copy(update={"seed": seed})
            label = _label({key: values[key] for key in varied}, seed)
            cell = Cell(values | {"seed": seed}, seeded, label, _digest(seeded, varied))
            cells.setdefault(cell.digest, cell)
    return list(cells.values())


def _split(text: str) -> list[str]:
    """At commas, except inside a value that is a list or a mapping."""
    values, depth = [""], 0
    for character in text:
        if character == "," and not depth:
            values.append("")
            continue
        if depth or not values[-1]:
            depth = max(0, depth + (character in "[{") - (character in "]}"))
        values[-1] += character
    return values


def _check_size(axes: Mapping[str, list[Any]], repeats: int) -> None:
    if repeats < 1:
        raise FedvoxError(f"repeats is {repeats}. Give 1 or more.")
    if repeats > 1 and len(axes.get("seed", [])) > 1:
        raise FedvoxError("Both repeats and seed=A,B,C choose the seeds. Give one of them.")
    if empty := [key for key in axes if not axes[key]]:
        raise FedvoxError(f"The grid has no values for {empty[0]}. Give some, or leave the key out.")
    if (count := repeats * math.prod(map(len, axes.values()))) > MOST_CELLS:
        raise FedvoxError(
            f"The grid has {count:,} cells, and the limit is {MOST_CELLS:,}. Give fewer values."
        )


def _label(values: Mapping[str, Any], seed: int) -> str:
    texts = [re.sub(r"[^A-Za-z0-9.+-]+", "-", Path(as_text(each)).name)[:24] for each in values.values()]
    parts = [f"{key.rpartition('.')[2]}-{text.strip('-')}" for key, text in zip(values, texts, strict=True)]
    return f"{'_'.join(parts)[:120]}_seed-{seed}".lstrip("_")[:150]


def _digest(recipe: Recipe, varied: list[str]) -> str:
    ignored = {key.partition(".")[0] for key in WITHOUT_EFFECT.difference(varied)}
    settings = recipe.model_dump(exclude_defaults=True, exclude=ignored)
    if recipe.init:  # An unstated model setting is then the seed's, which need not be the default.
        settings["model"] = recipe.model.model_dump(exclude_unset=True)
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:10]
