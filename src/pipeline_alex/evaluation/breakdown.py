"""The lead score for each value of the table's columns, the worst first."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from pipeline_alex.files import write_csv
from pipeline_alex.metrics.intervals import score_interval
from pipeline_alex.tasks.parts import Cases

_FEWEST_CASES, _MOST_VALUES, _MOST_COLUMNS = 5, 50, 20
_RESAMPLES = 400


@dataclass(frozen=True)
class Slice:
    column: str
    value: str
    images: int
    score: float
    low: float
    high: float


def breakdown(cases: Cases, columns: Mapping[str, Sequence[str]]) -> dict[str, list[Slice]]:
    """The columns too come worst first: by how surely their worst value is bad."""
    found = {
        name: slices
        for name, values in columns.items()
        if len(slices := _slices(cases, name, [values[row] for row in cases.rows])) > 1
    }
    worst_first = sorted(found, key=lambda name: min(part.high for part in found[name]))
    return {name: found[name] for name in worst_first[:_MOST_COLUMNS]}


def _slices(cases: Cases, column: str, cells: list[str]) -> list[Slice]:
    common = [v for v, n in Counter(cells).most_common(_MOST_VALUES) if n >= _FEWEST_CASES]
    members = {value: np.array([cell == value for cell in cells]) for value in common}
    # A name or a code only repeats the item, and says nothing about a kind of product.
    members = {v: rows for v, rows in members.items() if len(np.unique(cases.clusters[rows])) > 1}
    slices = [
        Slice(
            column,
            value,
            int(rows.sum()),
            float(cases.values[rows].mean()),
            *score_interval(cases.values[rows], cases.clusters[rows], _RESAMPLES),
        )
        for value, rows in members.items()
    ]
    return sorted(slices, key=lambda part: (part.score, part.high, part.value))


def write_breakdown(folder: Path, found: dict[str, list[Slice]]) -> None:
    if rows := [astuple(part) for slices in found.values() for part in slices]:
        header = ("column", "value", "images", "score", "low", "high")
        write_csv(folder / "breakdown.csv", header, rows)
