"""Choosing a catalogue's images by the table's columns, whatever their case."""

from collections.abc import Collection, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.shop_cells import COLOUR
from pipeline_alex.dataset.other_columns import columns_of, leading_columns
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed

Where: TypeAlias = Mapping[str, str | Collection[str]]


def filters(conditions: list[str]) -> Where:
    """From `COLUMN=VALUE`s. Two for one column let either pass."""
    where: dict[str, list[str]] = {}
    for condition in conditions:
        column, equals, value = condition.partition("=")
        if not equals:
            raise PipelineError(f"the filter {condition!r:.80} must read COLUMN=VALUE.")
        where.setdefault(column, []).append(value)
    return where


class Filter:
    def __init__(self, entries: list[Entry]) -> None:
        columns = {"label": [entry.label for entry in entries]} | columns_of(entries)
        if any(variants := [entry.variant for entry in entries]):
            columns.setdefault("variant", variants)
        self._names, self._count = list(columns), len(entries)
        # For each column: the numbers of the cells that hold each value, and each image's number.
        self._cells: dict[str, tuple[dict[str, list[int]], NDArray[np.int64]]] = {}
        for name, cells in columns.items():
            numbers: dict[str, int] = {}
            rows = [numbers.setdefault(_plain(cell), len(numbers)) for cell in cells]
            holders: dict[str, list[int]] = {}
            for cell, number in numbers.items():
                parts = [] if name == "label" else cell.split("|")  # as in `sale|summer`
                for value in dict.fromkeys([*map(str.strip, parts), cell]):
                    holders.setdefault(value, []).append(number)
            self._cells[_plain(name)] = holders, np.array(rows)
        self._leading = leading_columns(self._names)

    def passing(self, where: Where) -> NDArray[np.bool_]:
        passing = np.ones(self._count, bool)
        for column, wanted in where.items():
            values = [*map(str, [wanted] if isinstance(wanted, str | int | float) else wanted)]
            holders, cells = self._column(column)
            fits = np.isin(cells, [n for value in values for n in holders.get(_plain(value), ())])
            if not (passing := passing & fits).any():
                some = ", ".join(list(filter(None, holders))[:8])
                raise PipelineError(
                    f"no image of the catalogue is left by {column}={', '.join(values):.200}. "
                    + ("Drop a filter." if fits.any() else f"Its values include: {some:.300}.")
                )
        return passing

    def values(self, column: str) -> list[list[str]]:
        """For each image, the values that it passes by."""
        holders, cells = self._column(column)
        in_cell: dict[int, list[str]] = {}
        for value in filter(None, holders):
            for number in holders[value]:
                in_cell.setdefault(number, []).append(value)
        return [in_cell.get(number, []) for number in cells.tolist()]

    def _column(self, column: str) -> tuple[dict[str, list[int]], NDArray[np.int64]]:
        """`colour` also finds `Color` or `Farbe`, and `name` finds `Title`."""
        fact = "colour" if COLOUR.fullmatch(column.strip()) else _plain(column)
        names = [column, *self._leading.get(fact, ())]
        if (found := next((n for n in map(_plain, names) if n in self._cells), None)) is None:
            raise PipelineError(
                f"the catalogue has no column {column!r:.80} to filter by. "
                f"It has: {', '.join(self._names)}."
            )
        return self._cells[found]


def _plain(text: str) -> str:
    return composed(text).strip().casefold()
