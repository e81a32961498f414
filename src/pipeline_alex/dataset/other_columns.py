"""A table's other columns, stored apart so that editing them changes no batch and no model."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.shop_cells import COLOUR
from pipeline_alex.dataset.tables import header_key
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, read_json, write_json

COLUMNS = "columns.json"
_FORMAT = 1
_PRICE = "price|preis|prijs|prix|tarif|precio|prezzo|preço|cena"
# Regular expressions for a whole header, as `header_key` spells it. The best come first.
_HEADERS = {
    "name": (
        "(g|prod|product|item|article)?(display)?(name|title)",
        "nom|nombre|nome|naam|nazwa|titel|titre|(produkt|artikel)name",
    ),
    "price": (
        f"g?({_PRICE})",
        f"(variant|regular|regulärer|reguliere|retail|list|unit|product)({_PRICE})",
        f"({_PRICE}).+",
    ),
    "colour": (f"(g|main|base|product)?({COLOUR.pattern})(group)?(name)?",),
}

Columns = dict[str, list[str]]  # a value for each image, "" where there is none


def column_names(entries: Iterable[Entry]) -> list[str]:
    return list({name: None for entry in entries for name in entry.columns})


def leading_columns(columns: list[str]) -> dict[str, list[str]]:
    """The columns that may hold a product's name, price and colour, the likeliest first."""
    leading = {}
    for fact, patterns in _HEADERS.items():
        found = [c for pattern in patterns for c in columns if re.fullmatch(pattern, header_key(c))]
        leading[fact] = list(dict.fromkeys(found))
    return leading


def column_for(fact: Literal["name", "colour"], entries: Iterable[Entry]) -> str:
    """The data's own column for it, or else the one that the corrections' values are put in."""
    return next(iter(leading_columns(column_names(entries))[fact]), fact)


def columns_of(entries: Sequence[Entry]) -> Columns:
    return {name: [e.columns.get(name, "") for e in entries] for name in column_names(entries)}


def save_columns(folder: Path, entries: Sequence[Entry]) -> None:
    if columns := columns_of(entries):
        write_json(folder / COLUMNS, {"format": _FORMAT, "columns": columns})
    else:
        (folder / COLUMNS).unlink(missing_ok=True)


def load_columns(folder: Path, count: int) -> Columns:
    if not (path := folder / COLUMNS).exists():
        return {}
    if stored := read_json(path):
        check_format(path, stored["format"], _FORMAT)
        if all(len(values) == count for values in stored["columns"].values()):
            return dict(stored["columns"])
    raise PipelineError(f"{path} is damaged. Run `pipeline-alex {folder.name} --fresh`.")
