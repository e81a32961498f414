"""The command `similar`: for each product, the others that look most like it."""

from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np

from pipeline_alex.console import log
from pipeline_alex.files import write_csv
from pipeline_alex.metrics.neighbours import nearest
from pipeline_alex.serving.catalogue_index import CatalogueIndex
from pipeline_alex.text import counted


def write_similar(index: CatalogueIndex, out: Path, top: int, same: list[str]) -> None:
    index.check_has_products()
    index.refuse_to_overwrite(out)
    centroids, labels = index.items.centroids(), index.labels
    cosines: list[dict[int, float]] = [{} for _ in labels]  # by the other item
    groups = _groups(index, same)
    for group in groups:
        members = np.array(group)
        near = nearest(centroids[members], centroids[members], top, exclude=(members, members))
        for item, others, values in zip(group, members[near.rows], near.cosines, strict=True):
            is_found = np.isfinite(values)
            cosines[item] |= zip(others[is_found].tolist(), values[is_found].tolist(), strict=True)
    rows = (
        [label, labels[other], rank, round(min(found[other], 1.0), 6)]
        for label, found in zip(labels, cosines, strict=True)
        for rank, other in enumerate(sorted(found, key=found.__getitem__, reverse=True)[:top], 1)
    )
    write_csv(out, ["label", "similar", "rank", "cosine"], rows)
    alone = cosines.count({})
    log.info(f"wrote the nearest products of {counted(len(labels) - alone, 'product')} to {out}")
    if blank := len(labels) - len(set().union(*groups)):
        log.info(f"Left out: {counted(blank, 'product')} whose {' or '.join(same)} is blank.")
    if same and (unique := alone - blank):
        log.info(f"Left out: {counted(unique, 'product')} whose {' and '.join(same)} no other has.")


def _groups(index: CatalogueIndex, same: list[str]) -> list[list[int]]:
    """The items that share a value in each of these columns. An item may be in several groups."""
    items = index.items.items.tolist()
    values = [[set[str]() for _ in same] for _ in index.labels]
    for number, column in enumerate(same):
        for item, of_photo in zip(items, index.filter.values(column), strict=True):
            values[item][number].update(of_photo)
    groups = defaultdict(list)
    for item, by_column in enumerate(values):
        for shared in product(*map(sorted, by_column)):
            groups[shared].append(item)
    return list(groups.values())
