"""Searching a million embeddings, and scoring and grouping 100,000."""

import resource
import time

import numpy as np
import torch
from measuring import fastest

from pipeline_alex.inference.search import nearest
from pipeline_alex.scoring.grouping import choose_rule, find_groups, pairwise_scores
from pipeline_alex.scoring.retrieval import retrieve

random = np.random.default_rng(0)


def catalogue(count):
    """Four photos of each item, and a hundred look-alike items of each kind."""
    labels = np.arange(count) // 4
    kinds, items, photos = (
        random.standard_normal((rows, 256), np.float32)
        for rows in (count // 400 + 1, count // 4, count)
    )
    return torch.from_numpy(2 * kinds[labels // 100] + items[labels] + 1.5 * photos), labels


def measured(title, function):
    started = time.perf_counter()
    result = function()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{title}: {time.perf_counter() - started:.0f} s, peak so far {peak:,.0f} MB; {result}")


rule = choose_rule(*catalogue(2000))
embeddings, labels = catalogue(100_000)
measured("score 100,000", lambda: retrieve(embeddings, labels, np.arange(len(labels))).scores())
measured("group 100,000", lambda: pairwise_scores(find_groups(embeddings, rule), labels))

gallery = random.standard_normal((1_000_000, 256), np.float32)
bare = fastest(lambda: gallery @ gallery[0], 20)
query = fastest(lambda: nearest(gallery, gallery[0], 11), 20)
print(f"a query among 1,000,000: {query * 1e3:.0f} ms, {query / bare:.2f} times the bare product")
