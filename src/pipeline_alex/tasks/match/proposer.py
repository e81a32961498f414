"""What matching proposes: groups for unlabelled photos, misfiled photos, and merges."""

from collections import defaultdict

import numpy as np
import torch
from torch.nn.functional import normalize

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
from pipeline_alex.models.feature_store import image_key
from pipeline_alex.packing.packed import NO_LABEL
from pipeline_alex.scoring.algebra import main_directions
from pipeline_alex.scoring.doubting import LEAST_DOUBT
from pipeline_alex.scoring.matching import MOST_FITTED, Matching
from pipeline_alex.tasks.match.asking import SHOWN, SortedPhotos
from pipeline_alex.tasks.match.doubts import FEWEST_ITEMS, Doubts, find_doubts
from pipeline_alex.tasks.match.sorting import first_matching, sort_photos
from pipeline_alex.tasks.match.whitening import evening, whitening, within_items
from pipeline_alex.tasks.parts import Solution
from pipeline_alex.tasks.proposing import Evidence, Pool
from pipeline_alex.tasks.questions import doubt

_WIDTH = 384
_LEAST_MERGE = 0.1


class MatchProposer:
    likes_grids = True

    def fit(self, pool: Pool) -> tuple[Solution, Matching]:
        known, projection = pool.labels != NO_LABEL, evening(pool.features)
        labelled = pool.features[known] @ projection
        scatter, photos = within_items(labelled, torch.from_numpy(pool.labels[known]))
        projection = projection @ whitening(scatter, photos)
        whitened = pool.features @ projection
        main = main_directions(whitened.T @ whitened, pool.width or _WIDTH)
        width = pool.width or main.shape[1]
        head = torch.eye(width, main.shape[1]), torch.zeros(width)
        method = f"whitened on {len(known):,} photos, of which {known.sum():,} have a label"
        matching = first_matching(normalize(whitened[:MOST_FITTED] @ main).numpy())
        return Solution(0.0, 0.0, method, projection @ main, *head), matching

    def propose(self, evidence: Evidence) -> Proposals:
        found, refused = Proposals(names=evidence.data.names), refusals(evidence.answers)
        if len(evidence.data.unlabelled):
            _sort_unlabelled(evidence, refused, found)
        numbers, items = np.unique(evidence.judged.labels, return_inverse=True)
        if len(numbers) >= FEWEST_ITEMS:
            labelled = _Labelled(evidence, [evidence.data.names[n] for n in numbers], refused)
            photos, twins = find_doubts(evidence.judged.features, items)
            labelled.add_doubts(photos, found)
            labelled.add_merges(twins, found)
        return found


def _sort_unlabelled(evidence: Evidence, refused: set[tuple[str, str]], found: Proposals) -> None:
    data = evidence.data
    splits = [split for split in (data.unlabelled, *data.splits) if len(split)]
    paths = [path for split in splits for path in split.paths]
    labels = np.concatenate([split.labels for split in splits])
    unit = normalize(torch.cat([evidence.outputs(split) for split in splits]).float()).numpy()
    rows, items = (
        {spelling(name): n for n, name in enumerate(names)} for names in (paths, data.names)
    )
    apart, of_items = (
        [(rows[a], others[b]) for a, b in refused if a in rows and b in others]
        for others in (rows, items)
    )
    matching = Matching.from_stored(evidence.calibration, "the model")
    sorting = sort_photos(unit, labels, len(items), matching, apart, of_items)
    keys = [image_key(data.unlabelled.image(row)) for row in range(len(data.unlabelled))]
    photos = SortedPhotos(paths, labels, data.names, sorting, keys)
    found.rows += photos.proposals()
    found.unlabelled += photos.questions()
    # A photo cannot be labelled from a few of its nearest, so the sample checks the nearest alone.
    found.sample += map(photos.check, evidence.drawn.tolist())


class _Labelled:
    def __init__(self, evidence: Evidence, items: list[str], refused: set[tuple[str, str]]) -> None:
        self.judged, self.items, self.refused = evidence.judged, items, refused
        self.labels = [evidence.data.names[label] for label in self.judged.labels]
        self.paths = defaultdict(list)
        for path, label in zip(self.judged.paths, self.labels, strict=True):
            self.paths[label].append(path)

    def add_doubts(self, doubts: Doubts, found: Proposals) -> None:
        for row, chance, other in doubts.over(LEAST_DOUBT):
            path, label, better = self.judged.paths[row], self.labels[row], self.items[other]
            if self.judged.settled[row] or (spelling(path), better) in self.refused:
                continue
            found.rows.append(Proposal(path, better, chance, DOUBTFUL))
            if len(found.doubts) < MOST_QUESTIONS:
                beside = self._pictures(label, 2, path) + self._pictures(better, 2)
                found.doubts.append(doubt(path, label, better, chance, beside))

    def add_merges(self, doubts: Doubts, found: Proposals) -> None:
        """Each item is in one at most, so that no two answers can contradict each other."""
        offered: set[str] = set()
        for item, chance, other in doubts.over(_LEAST_MERGE):
            pair = self.items[item], self.items[other]
            if offered.isdisjoint(pair) and not self._are_apart(*pair):
                offered.update(pair)
                # The name that stays is a person's, or else the larger item's.
                gone, kept = sorted(
                    pair, key=lambda n: (not PLACEHOLDER.fullmatch(n), len(self.paths[n]), n)
                )
                found.mergers.append(Merger(gone, kept, chance))
                found.merges.append(self._merging(gone, kept, chance))

    def _are_apart(self, first: str, second: str) -> bool:
        ours, theirs = (
            list(map(spelling, [item, *self.paths[item][:100]])) for item in (first, second)
        )
        return any((a, b) in self.refused for a in ours for b in theirs)

    def _merging(self, gone: str, kept: str, chance: float) -> Question:
        return Question(
            text=f"Are {gone} and {kept} the same product?",
            pictures=self._pictures(gone, SHOWN) + self._pictures(kept, SHOWN),
            options=[
                Option(text="The same: merge them", rows=[Correction(MERGE, gone, kept)]),
                Option(text="Not the same", rows=[Correction(DIFFER, gone, kept)]),
            ],
            confidence=chance,
            about=[gone, kept],
        )

    def _pictures(self, item: str, count: int, without: str = "") -> list[Picture]:
        paths = [path for path in self.paths[item][: count + 1] if path != without]
        return [Picture(path=path, caption=item) for path in paths[:count]]
