"""What matching proposes: groups for unlabelled photos, misfiled photos, and merges."""

from collections import defaultdict

import numpy as np
import torch

from pipeline_alex.dataset.corrections import (
    DIFFER,
    MERGE,
    PLACEHOLDER,
    Correction,
    refusals,
    spelling,
)
from pipeline_alex.dataset.proposals import (
    DOUBTFUL,
    MOST_QUESTIONS,
    Merger,
    Option,
    Picture,
    Proposal,
    Proposals,
    Question,
)
from pipeline_alex.images.decode import Pixels
from pipeline_alex.matching.calibration import MatchCalibration
from pipeline_alex.matching.photos import Photos, appearance_of
from pipeline_alex.matching.reframing import Queries
from pipeline_alex.metrics.arrays import l2_normalised
from pipeline_alex.tasks.label_noise import MIN_ISSUE_PROBABILITY
from pipeline_alex.tasks.match.clustering import cluster_photos
from pipeline_alex.tasks.match.label_issues import MIN_ITEMS, LabelIssues, find_label_issues
from pipeline_alex.tasks.match.questions import SHOWN, ClusterQuestions
from pipeline_alex.tasks.match.record_linkage import link_items
from pipeline_alex.tasks.proposing import ProposalInputs
from pipeline_alex.tasks.questions import label_issue_question

_MIN_MERGE_PROBABILITY = 0.1


class MatchProposer:
    def propose(self, inputs: ProposalInputs) -> Proposals:
        found, refused = Proposals(names=inputs.data.names), refusals(inputs.answers)
        if len(inputs.data.unlabelled):
            _cluster_unlabelled(inputs, refused, found)
        numbers, items = np.unique(inputs.labelled.labels, return_inverse=True)
        if len(numbers) >= MIN_ITEMS:
            labelled = _IssueQuestions(inputs, [inputs.data.names[n] for n in numbers], refused)
            photos, split_items, nearest = find_label_issues(inputs.labelled.features, items)
            labelled.add_misfiled(photos, found)
            labelled.add_merges(link_items(split_items, nearest, inputs.labelled, items), found)
        return found


def _cluster_unlabelled(
    inputs: ProposalInputs, refused: set[tuple[str, str]], found: Proposals
) -> None:
    data = inputs.data
    splits = [split for split in (data.unlabelled, *data.splits) if len(split)]
    paths = [path for split in splits for path in split.paths]
    labels = np.concatenate([split.labels for split in splits])
    embeddings = l2_normalised(torch.cat([inputs.outputs(split) for split in splits]))
    appearances = [appearance_of(list(map(s.image, range(len(s))))) for s in splits]
    rows = {spelling(path): row for row, path in enumerate(paths)}
    items = {spelling(name): number for number, name in enumerate(data.names)}

    def describe(images: list[Pixels]) -> Photos:
        return Photos(l2_normalised(inputs.outputs_of_pixels(images)), appearance_of(images))

    every = Photos(embeddings, np.concatenate(appearances))
    clustering = cluster_photos(
        every,
        Queries(every[: len(data.unlabelled)], data.unlabelled.image, describe, data.framing),
        labels,
        len(items),
        MatchCalibration.from_stored(inputs.calibration, "the model"),
        photos_apart=[(rows[a], rows[b]) for a, b in refused if a in rows and b in rows],
        refused_items=[(rows[a], items[b]) for a, b in refused if a in rows and b in items],
    )
    photos = ClusterQuestions(paths, labels, data.names, clustering, appearances[0])
    found.rows += photos.proposals()
    found.unlabelled += photos.questions()
    # A photo cannot be labelled from a few of its nearest, so the sample checks the nearest alone.
    found.sample += map(photos.check, inputs.drawn.tolist())


class _IssueQuestions:
    def __init__(
        self, inputs: ProposalInputs, items: list[str], refused: set[tuple[str, str]]
    ) -> None:
        self.labelled, self.items, self.refused = inputs.labelled, items, refused
        self.labels = [inputs.data.names[label] for label in self.labelled.labels]
        self.paths = defaultdict(list)
        for path, label in zip(self.labelled.paths, self.labels, strict=True):
            self.paths[label].append(path)
        named = zip(self.labels, self.labelled.table.names, self.labelled.settled, strict=True)
        # A photo that review has moved still has the row of the item that it left.
        self.names = {label: name for label, name, is_settled in named if name and not is_settled}

    def add_misfiled(self, issues: LabelIssues, found: Proposals) -> None:
        for row, probability, other in issues.over(MIN_ISSUE_PROBABILITY):
            path, label, better = self.labelled.paths[row], self.labels[row], self.items[other]
            # Moving a test photo would take one of the model's mistakes out of its score.
            is_closed = self.labelled.settled[row] or self.labelled.is_test[row]
            if is_closed or (spelling(path), better) in self.refused:
                continue
            found.rows.append(Proposal(path, better, probability, DOUBTFUL, present=label))
            if len(found.doubts) < MOST_QUESTIONS:
                beside = self._pictures(label, 2, path) + self._pictures(better, 2)
                found.doubts.append(label_issue_question(path, label, better, probability, beside))

    def add_merges(self, issues: LabelIssues, found: Proposals) -> None:
        """Each item is in one at most, so that no two answers can contradict each other."""
        offered: set[str] = set()
        for item, probability, other in issues.over(_MIN_MERGE_PROBABILITY):
            pair = self.items[item], self.items[other]
            if offered.isdisjoint(pair) and not self._are_apart(*pair):
                offered.update(pair)
                # The name that stays is a person's, or else the larger item's.
                gone, kept = sorted(
                    pair, key=lambda n: (not PLACEHOLDER.fullmatch(n), len(self.paths[n]), n)
                )
                found.mergers.append(Merger(gone, kept, probability))
                found.merges.append(self._merging(gone, kept, probability))

    def _are_apart(self, first: str, second: str) -> bool:
        ours, theirs = (
            list(map(spelling, [item, *self.paths[item][:100]])) for item in (first, second)
        )
        return any((a, b) in self.refused for a in ours for b in theirs)

    def _merging(self, gone: str, kept: str, probability: float) -> Question:
        return Question(
            text=f"Are {self._titled(gone)} and {self._titled(kept)} the same product?",
            pictures=self._pictures(gone, SHOWN) + self._pictures(kept, SHOWN),
            options=[
                Option(text="The same: merge them", rows=[Correction(MERGE, gone, kept)]),
                Option(text="Not the same", rows=[Correction(DIFFER, gone, kept)]),
            ],
            confidence=probability,
            about=[gone, kept],
        )

    def _titled(self, item: str) -> str:
        return f"{item} ({self.names[item]})" if self.names.get(item, item) != item else item

    def _pictures(self, item: str, count: int, without: str = "") -> list[Picture]:
        paths = [path for path in self.paths[item][: count + 1] if path != without]
        return [Picture(path=path, caption=item) for path in paths[:count]]
