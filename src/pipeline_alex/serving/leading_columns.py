"""Which of a table's columns hold a product's name, price and colour, by their headers."""

import re

from pipeline_alex.dataset.layouts.shop_exports import COLOUR
from pipeline_alex.dataset.tables import header_key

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


def leading_columns(columns: list[str]) -> dict[str, list[str]]:
    """The columns that may hold a product's name, price and colour, the likeliest first."""
    leading = {}
    for fact, patterns in _HEADERS.items():
        found = [c for pattern in patterns for c in columns if re.fullmatch(pattern, header_key(c))]
        leading[fact] = list(dict.fromkeys(found))
    return leading
