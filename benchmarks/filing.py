"""Re-ranking, grouping and `assign` on a trained match project's test split: filing.py PROJECT

The peers are the plain cosine, cosines less their crowding, and one threshold on the cosine.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import pipeline_alex
from pipeline_alex.matching.assignment import trials
from pipeline_alex.matching.assignment_scores import AssignmentScores
from pipeline_alex.matching.grouping import choose_rule, find_groups, pairwise_scores
from pipeline_alex.matching.labelled import LabelledEmbeddings
from pipeline_alex.matching.reranking import pool_among, reranked_hits


def by_cosine(photos):
    """Each new photo's best cosine, whether that is its item, and whether its item is absent."""
    parts = []
    for trial in trials(photos, 2000):
        cosines = trial.queries @ trial.catalogue.unit.T
        right = trial.labels[cosines.argmax(axis=1)] == trial.truths
        parts.append((cosines.max(axis=1), right, ~np.isin(trial.truths, trial.labels)))
    return map(np.concatenate, zip(*parts, strict=True))


def report(matching, everything, splits):
    val, test = (everything.take(splits == split) for split in ("val", "test"))
    queries, hits = reranked_hits(test, matching.reranker)
    plain = test.labels[pool_among(test, queries).rows[:, 0]] == test.labels[queries]
    print(f"Recall@1: {plain.mean():.3f} plain, {hits.mean():.3f} re-ranked")
    rule = choose_rule(torch.from_numpy(val.unit), val.labels)
    groups = find_groups(torch.from_numpy(test.unit), rule), matching.groups(test.unit)
    peer, ours = (pairwise_scores(found, test.labels)["f1"] for found in groups)
    print(f"group F1: {peer:.3f} by crowding, {ours:.3f} by the model's rule")
    cosines, right, absent = by_cosine(val)
    bar = max(cosines, key=lambda bar: np.where(cosines >= bar, right, absent).mean())
    for photos in (test, replace(everything, is_query=splits == "test")):
        filing, (cosines, right, absent) = (
            AssignmentScores.tried(matching.assigner, photos),
            by_cosine(photos),
        )
        print(f"among {len(filing.catalogue.unit):,} photos (val has {len(val):,}):")
        print(f"  one threshold: {np.where(cosines >= bar, right, absent).mean():.3f}")
        print(*(f"  {name}: {value:.3f}" for name, value in filing.scores().items()), sep="\n")
        for filed in filing.filed():
            right = filed.right or 0
            print(f"  precision {filed.precision}: {filed.share:.3f} filed, {right:.3f} right")


if __name__ == "__main__":
    root = Path(sys.argv[1])
    catalogue = pipeline_alex.Catalogue(root / "results/train/model.pt", root)
    entries, known = catalogue.index.entries, catalogue.index.photos
    names = [f"{entry.label}\n{entry.variant or entry.content}" for entry in entries]
    variants, everyone = np.unique(names, return_inverse=True)[1], np.ones(len(entries), bool)
    everything = LabelledEmbeddings(known.unit, known.items, variants, everyone, everyone)
    report(catalogue.model.predictor.matching, everything, np.array([e.split for e in entries]))
