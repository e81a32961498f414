"""What `export labels` is about to write, and what it leaves to a person."""

from collections import Counter
from dataclasses import dataclass, field

from pipeline_alex.dataset.layouts.shop_cells import Cells


class ByHand(Exception):
    """An import cannot make this change safely. The message says why."""


@dataclass
class ImportFile:
    header: list[str] = field(default_factory=list)
    rows: list[Cells] = field(default_factory=list)
    by_hand: list[str] = field(default_factory=list)
    photos: Counter[str] = field(default_factory=Counter)  # that gain a product, by their source
    new_products: int = 0
    labels: int = 0  # or tag cells, that change
