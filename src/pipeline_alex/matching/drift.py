"""Whether the shares of `known`, `unsure` and `new` have moved from those of held-out photos.

The report's trials lack a third of the products, and nobody knows that share for a real run. So a
move is the model's only if no mix of catalogued and new products would give it.
"""

import csv
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline_alex.files import write_csv
from pipeline_alex.matching.assignment import DECISIONS, KNOWN, NEW, UNSURE

SHARES_FILE = "decisions.csv"
_PHOTO_KINDS = ("all", "catalogued", "absent")
_PHOTOS_PER_PRODUCT = 3  # a run's photos of one product fare alike, so they count as one
_LEAST_MOVE = 0.1  # a smaller one is not worth a warning, however sure
_Z = 2.326  # 99%, one-sided, since several shares are tested
Shares = Mapping[str, float]  # by decision


@dataclass(frozen=True)
class ExpectedShares:
    """Of the test photos, at one precision."""

    precision: float
    products: int  # that gave the photos
    all: Shares
    catalogued: Shares  # of the photos whose product was in the catalogue
    absent: Shares


@dataclass(frozen=True)
class Drift:
    shares: Shares
    is_beyond_any_mix: bool  # and otherwise another share of new products may explain it


def find_drift(counts: Mapping[str, int], expected: ExpectedShares) -> Drift | None:
    """Only a move for the worse counts: fewer `known`, or more `unsure` or `new`."""
    photos = sum(counts.values())
    shares = {decision: counts.get(decision, 0) / photos for decision in DECISIONS}
    run_size, trial_size = photos / _PHOTOS_PER_PRODUCT, expected.products

    def is_above_all(*references: Shares) -> bool:
        return any(
            _is_clearly_above(shares[one], run_size, max(r[one] for r in references), trial_size)
            for one in (UNSURE, NEW)
        )

    is_less_known = _is_clearly_above(expected.all[KNOWN], trial_size, shares[KNOWN], run_size)
    if not (is_less_known or is_above_all(expected.all)):
        return None
    return Drift(shares, is_beyond_any_mix=is_above_all(expected.catalogued, expected.absent))


def _is_clearly_above(share: float, size: float, other: float, other_size: float) -> bool:
    """By Newcombe's interval for the difference of two proportions."""
    noise = math.hypot(share - _wilson(share, size)[0], _wilson(other, other_size)[1] - other)
    return share - other > max(noise, _LEAST_MOVE)


def _wilson(share: float, size: float) -> tuple[float, float]:
    centre = (share * size + _Z**2 / 2) / (size + _Z**2)
    half_width = _Z * math.sqrt(share * (1 - share) * size + _Z**2 / 4) / (size + _Z**2)
    return centre - half_width, centre + half_width


def write_expected(folder: Path, expected: Sequence[ExpectedShares]) -> None:
    rows = (
        (
            each.precision,
            each.products,
            kind,
            *(round(getattr(each, kind)[d], 4) for d in DECISIONS),
        )
        for each in expected
        for kind in _PHOTO_KINDS
    )
    write_csv(folder / SHARES_FILE, ("precision", "products", "photos", *DECISIONS), rows)


def read_expected(folder: Path) -> dict[float, ExpectedShares]:
    """By precision."""
    with (folder / SHARES_FILE).open(newline="", encoding="utf-8") as file:
        rows = {(float(row["precision"]), row["photos"]): row for row in csv.DictReader(file)}
    return {
        precision: ExpectedShares(
            precision,
            int(row["products"]),
            *({d: float(rows[precision, kind][d]) for d in DECISIONS} for kind in _PHOTO_KINDS),
        )
        for (precision, _), row in rows.items()
    }
