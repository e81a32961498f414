"""Where a column does not apply, as a hat has no sleeve length. The table's blanks tell.

A column does not apply with a tag, such as `type=hat`, if the products that have the tag leave it
blank far more often than chance would. All of a column's tags come from the one other column that
explains its blanks best, or `material=felt` would be learnt beside `type=hat`.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csc_array
from scipy.special import xlogy

from pipeline_alex.metrics.arrays import Integers, Mask
from pipeline_alex.packing.packed import Split
from pipeline_alex.tasks.outputs import numbered_across
from pipeline_alex.tasks.tag.columns import Labels, TagColumn, all_tags, with_places
from pipeline_alex.tasks.tag.thresholds import NotApplicable

_MIN_PRODUCTS = 3
# The share of cells that are filled by mistake where their column does not apply:
_USUAL_STRAYS, _MAX_STRAYS = 0.01, 0.05
_SIGNIFICANCE = 0.05  # for a column, over all the tags that are tried


def find_not_applicable(
    columns: Sequence[TagColumn], labels: Labels, splits: Sequence[Split]
) -> NotApplicable:
    numbers = np.concatenate([split.labels for split in splits])
    has, is_filled = labels.of_products(
        numbers, numbered_across([split.groups for split in splits])
    )
    tags, found = all_tags(columns), {}
    penalty = np.log(len(tags) / _SIGNIFICANCE)
    for column, filled in zip(columns, is_filled.T, strict=True):
        if not column.name or filled.all() or not filled.any():
            continue
        best = _log_likelihood(filled)
        for other, place in with_places(columns):
            if other is column or not len(chosen := _blank_tags(has[:, place], filled, penalty)):
                continue
            is_exempt = has[:, place][:, chosen].sum(axis=1) > 0
            score = _log_likelihood(filled[is_exempt]) + _log_likelihood(filled[~is_exempt])
            if score - penalty * len(chosen) > best:
                best = score - penalty * len(chosen)
                found[column.name] = [other.tags[tag] for tag in chosen]
    return found


def _blank_tags(has: csc_array, filled: Mask, least_ratio: float) -> Integers:
    """The tags whose products leave the column blank, by a likelihood-ratio test."""
    products, fills = has.sum(axis=0), has.T @ filled.astype(np.int64)
    candidates = np.flatnonzero((products >= _MIN_PRODUCTS) & (fills <= _MAX_STRAYS * products))
    others = filled[has[:, candidates].sum(axis=1) == 0]
    usual = (others.sum() + 1) / (len(others) + 2)
    ratios = fills * np.log(_USUAL_STRAYS / usual)
    ratios += (products - fills) * np.log((1 - _USUAL_STRAYS) / (1 - usual))
    return candidates[ratios[candidates] > least_ratio]


def _log_likelihood(filled: Mask) -> float:
    """Of these cells, if each is filled with the same probability."""
    counts = np.bincount(filled, minlength=2)
    return float(xlogy(counts, counts / max(1, len(filled))).sum())
