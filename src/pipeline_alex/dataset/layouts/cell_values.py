"""Recognising missing values, and the same value after a spreadsheet or a typist changed it."""

import re
from unicodedata import normalize

_MISSING = re.compile(
    r"#(n/a|nv|[a-z/0]+[!?])|nan|null|n/a|<na>|\\n|\(blank\)|[-?]+", re.IGNORECASE
)
# These can name a class, but hardly a product.
_MISSING_IDS = frozenset({"na", "none", "unknown", "undefined", "tbd", "-1"})
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,](0{1,2}|0{4,})")  # 5,000 may be five thousand
ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+\d\d")


def is_missing(cell: str) -> bool:
    """Whether it is a marker such as `#N/A`, `NaN` or `null`."""
    return bool(_MISSING.fullmatch(cell))


def is_missing_id(cell: str) -> bool:
    return is_missing(cell) or cell.lower() in _MISSING_IDS


def label_key(label: str) -> str:
    """Equal for `Hat` and `hat`, and for `3.0` and `3`."""
    if number := _WHOLE_NUMBER.fullmatch(label):
        return number[1]
    return " ".join(normalize("NFKC", label).casefold().split())


def without_leading_zeros(cell: str) -> str:
    """Equal for `007` and `7`. A spreadsheet drops a number's leading zeros when it saves."""
    return cell.lstrip("0") if cell.isdigit() else cell
