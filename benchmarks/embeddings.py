"""Searching, scoring and grouping generated embeddings: embeddings.py [COUNT...]"""

import resource
import sys
import time

import numpy as np
import torch
from measuring import fastest

from pipeline_alex.matching.calibration import calibrate_matching
from pipeline_alex.matching.item_index import ItemIndex
from pipeline_alex.matching.labelled import LabelledEmbeddings
from pipeline_alex.matching.reranking import pool_among
from pipeline_alex.metrics.retrieval import retrieve
from pipeline_alex.scoring import grouping
from pipeline_alex.serving.search import nearest

WIDTH, STYLES, PARTS = 256, 16, 100_000
random = np.random.default_rng(0)
basis = random.standard_normal((STYLES, WIDTH), np.float32) / STYLES**0.5


def catalogue(count):
    """Four photos of each item. Styles shade into each other, so an index finds no clean cuts."""
    unit, labels = np.empty((count, WIDTH), np.float32), np.arange(count) // 4
    for part in np.split(unit, range(PARTS, count, PARTS)):
        items = random.standard_normal((len(part) // 4, STYLES), np.float32) @ basis
        items += 0.7 * random.standard_normal(items.shape, np.float32)
        part[:] = items.repeat(4, axis=0) + 0.9 * random.standard_normal(part.shape, np.float32)
        part /= np.linalg.norm(part, axis=1, keepdims=True)
    everyone = np.ones(count, bool)
    return LabelledEmbeddings(unit, labels, np.arange(count), everyone, everyone)


def timed(function, *arguments):
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def recalls(photos, found):
    """Against exact search: of the 10 nearest, and of those among them that show the same item."""
    queries = random.choice(len(photos), 500, replace=False)
    exact = pool_among(photos, queries).rows[:, :10]
    kept = (exact[:, :, None] == found.rows[queries, None]).any(axis=2)
    return kept.mean(), kept[photos.labels[exact] == photos.labels[queries, None]].mean()


def remembering(unit, find=grouping.neighbours_of):
    pools.append(find(unit))
    return pools[-1]


matching, pools, times = calibrate_matching(catalogue(4000)), [], []
grouping.neighbours_of = remembering
some = catalogue(20_000)
seconds = timed(retrieve, torch.from_numpy(some.unit), some.labels, some.variants)[1]
print(f"score {len(some):,}: {seconds:.0f} CPU s")
for count in map(int, sys.argv[1:] or (100_000, 1_000_000)):
    photos = catalogue(count)
    groups, seconds = timed(matching.groups, photos.unit)
    times.append(seconds)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    f1 = grouping.pairwise_scores(groups, photos.labels)["f1"]
    print(
        f"group {count:,}: {seconds:.0f} CPU s ({seconds / times[0]:.1f} times the first), "
        f"F1 {f1:.3f}, peak {peak:,.0f} MB; recall %.3f, and %.3f within items"
        % recalls(photos, pools.pop()),
        flush=True,
    )

unit, items = photos.unit, ItemIndex(photos.unit, photos.labels)
bare = fastest(lambda: unit @ unit[0], 10)
for title, ask in (
    ("nearest photos", lambda: nearest(unit, unit[0], 11)),
    ("likeliest items", lambda: matching.assigner.rank(items, unit[:1])),
):
    seconds = fastest(ask, 10)
    print(f"{title} of {len(unit):,}: {seconds * 1e3:.0f} ms, {seconds / bare:.2f} bare products")
