"""The review of what `assign` wrote: spot checks, then the open photos, then the unseen rest."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count

import numpy as np

from pipeline_alex.console import log
from pipeline_alex.dataset.corrections import (
    ASSIGN,
    CHECK,
    COLOUR,
    CONFIRM,
    EXCLUDE,
    MERGE,
    NAME,
    PLACEHOLDER,
    RELABEL,
    RIGHT,
    WRONG,
    Correction,
    merged_name,
    spelling,
)
from pipeline_alex.dataset.filed import filed_path, new_label
from pipeline_alex.dataset.layouts.cell_values import label_key, without_leading_zeros
from pipeline_alex.dataset.listed_products import listed_products
from pipeline_alex.dataset.pins import Pin
from pipeline_alex.dataset.proposals import Option, Picture, Question
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest
from pipeline_alex.matching.assignment import KNOWN
from pipeline_alex.matching.item_index import ItemIndex
from pipeline_alex.matching.reframing import rank_reframed
from pipeline_alex.review.answering import (
    AlreadyAnswered,
    Asked,
    Remaining,
    Reply,
    Session,
    Shown,
    Suggestion,
    kept_in,
)
from pipeline_alex.review.assigned import AssignedPhoto
from pipeline_alex.review.likeness import Candidate, Likeness
from pipeline_alex.review.products import Products
from pipeline_alex.review.typed import checked_name
from pipeline_alex.serving.catalogue import Catalogue
from pipeline_alex.serving.queries import cached_queries
from pipeline_alex.text import counted
from pipeline_alex.workspace import Project

_OFFERED = 6  # products
_MOST_TOGETHER = 8  # photos in one question
# A tenth of the `known` photos are checked, within these bounds. Each wrong one adds ten checks, so
# the rest are filed unseen only while about nine in ten are right.
_FEWEST_CHECKS, _MOST_CHECKS, _CHECKS_PER_WRONG = 8, 30, 10
_SPOT_CHECK, _PRODUCT, _UNSEEN = "check", "product", "unseen"  # a key starts with one of these


@dataclass(frozen=True)
class _Answered:
    """What the corrections say of the photos, by their rows."""

    labels: dict[int, str]
    unseen: set[int]  # of those, the model-labelled
    declined: set[int]
    checks: dict[int, bool]
    products: Products

    def is_open(self, row: int) -> bool:
        return row not in self.labels and row not in self.declined


class FilingReview(Session):
    def __init__(self, project: Project, catalogue: Catalogue, photos: list[AssignedPhoto]) -> None:
        super().__init__(project)
        index = catalogue.index
        index.check_can_assign()
        # Answers about these photos may be undone. So they are kept out of the catalogue here, and
        # read from the corrections every time.
        written = {row.target: row.value for row in self._rows() if row.action in (CONFIRM, ASSIGN)}
        answered = {photo.content: written[photo.path] for photo in photos if photo.path in written}
        older = np.flatnonzero([not (e.source and e.content in answered) for e in index.entries])
        self._root, self._entries = index.root, [index.entries[row] for row in older]
        merges = {row.target: (row.value, "") for row in self._rows() if row.action == MERGE}
        listed = (
            product._replace(label=merged_name(product.label, merges))
            for product in listed_products(project.scan)
        )
        self._products = Products(self._root, self._entries, listed)
        self._renamed = {  # by a merge, or by the shop
            answered[entry.content]: entry.label
            for entry in index.entries
            if entry.content in answered and answered[entry.content] not in self._products
        }

        catalogued = {entry.content for entry in self._entries} - answered.keys()
        by_file = {str(photo.file): photo for photo in photos if photo.content not in catalogued}
        self._catalogued = len(photos) - len(by_file)
        if not by_file:
            raise PipelineError("the catalogue already has these photos, so none is left to file.")
        files, queries = cached_queries(catalogue.model, list(by_file))
        self._photos = [by_file[file] for file in files]

        items, labels = index.items, [entry.label for entry in self._entries]
        if len(older) < len(index.entries):
            items = ItemIndex(items.photos[older], items.items[older])
        assigner = index.matching and index.matching.assigner
        assert assigner
        described, ranking = rank_reframed(assigner, items, queries)
        self._likeness = Likeness(assigner, items.photos, labels, described)
        best = zip(ranking.photos[:, 0], ranking.probabilities[:, 0], strict=True)
        likeliest = [labels[row] if probability >= 0.5 else "" for row, probability in best]
        self._known = _still_known(self._photos, likeliest)
        self._by_path = {photo.path: row for row, photo in enumerate(self._photos)}
        self._by_hash = {photo.hash: row for row, photo in enumerate(self._photos)}

    def remaining(self, skipped: Collection[str], first: str | None) -> Remaining:
        answered = self._answered()
        if first and self._is_open(first, answered):
            key: str | None = first
        else:
            key = next((k for k in self._keys(answered, skipped) if k not in skipped), None)
        done = len(answered.labels) + len(answered.declined)
        asked = [self._asked(key, answered)] if key else []
        typed = {label_key(row.value): row.value for row in self._rows() if row.action == COLOUR}
        colours = typed | {label_key(colour): colour for colour in self._products.colours}
        summary = self._summary(answered)
        return Remaining(done, len(self._photos), asked, summary, sorted(colours.values()))

    def suggestions(self, key: str, text: str) -> list[Suggestion]:
        return self._answered().products.find(text, _OFFERED)

    def summary(self) -> str:
        return self._summary(self._answered())

    def _answered(self) -> _Answered:
        labels, guessed, declined, checks, names = {}, {}, set(), {}, {}
        for action, target, value in self._rows():
            if action == NAME:
                names[self._renamed.get(target, target)] = value
            elif (row := self._by_path.get(target)) is None:
                continue
            elif action == EXCLUDE:
                declined.add(row)
            elif action == CHECK:
                checks[row] = value == RIGHT
            elif action in (CONFIRM, RELABEL):
                labels[row] = self._renamed.get(value, value)
            elif action == ASSIGN:
                guessed[row] = self._renamed.get(value, value)
        filed = {row: label for row, label in (guessed | labels).items() if row not in declined}
        firsts = {label: row for row, label in reversed(filed.items())}
        photos = {label: self._photos[row].shown for label, row in firsts.items()}
        products = self._products.with_started(photos, names)
        return _Answered(filed, filed.keys() - labels.keys(), declined, checks, products)

    # Which question is next. Its key names its photos, so it means the same after a restart.

    def _keys(self, answered: _Answered, skipped: Collection[str]) -> Iterator[str]:
        passed = {row for key in skipped for row in self._rows_in(key)}
        rows = [row for row in self._likeness.order if answered.is_open(row) and row not in passed]
        asked = [row for row in rows if row not in self._known]
        checked = [row for row in self._to_check(answered) if row not in passed]
        if rows := checked + asked:
            group = self._likeness.together(rows[0], rows[1:], answered.labels, _MOST_TOGETHER)
            yield self._key(_SPOT_CHECK if checked else _PRODUCT, group)
        yield from (self._key(_PRODUCT, [row]) for row in self._doubted(answered))
        if key := self._unseen_key(answered):
            yield key

    def _to_check(self, answered: _Answered) -> list[int]:
        wrong = sum(not is_right for is_right in answered.checks.values())
        at_first = min(_MOST_CHECKS, max(_FEWEST_CHECKS, len(self._known) // 10))
        lacking = at_first + _CHECKS_PER_WRONG * wrong - len(answered.checks)
        return list(filter(answered.is_open, self._known))[: max(0, lacking)]

    def _doubted(self, answered: _Answered) -> list[int]:
        """`assign` did not know the products that have been started since, nor the new colours."""
        passed = set(self._to_check(answered))
        rest = {r: n for r, n in self._known.items() if answered.is_open(r) and r not in passed}
        return self._likeness.drawn_elsewhere(rest, answered.labels) if rest else []

    def _unseen(self, answered: _Answered) -> list[int]:
        """The `known` photos that nobody need see. None until the spot checks are passed."""
        if self._to_check(answered):
            return []
        return sorted(set(filter(answered.is_open, self._known)) - set(self._doubted(answered)))

    def _unseen_key(self, answered: _Answered) -> str | None:
        """They may be thousands, so it names the first, and holds a hash of the rest."""
        rows = self._unseen(answered)
        return self._key(_UNSEEN + digest(rows), rows[:1]) if rows else None

    def _key(self, kind: str, rows: list[int]) -> str:
        return "-".join([kind, *(self._photos[row].hash for row in rows)])

    def _rows_in(self, key: str) -> list[int]:
        hashes = key.split("-")[1:]
        return [self._by_hash[h] for h in hashes] if self._by_hash.keys() >= set(hashes) else []

    def _can_ask(self, key: str) -> bool:
        return bool(self._rows_in(key))

    def _is_open(self, key: str, answered: _Answered) -> bool:
        if key.startswith(_UNSEEN):
            return key == self._unseen_key(answered)
        rows = self._rows_in(key)
        return bool(rows) and all(map(answered.is_open, rows))

    # What a question shows

    def _asked(self, key: str, answered: _Answered) -> Asked:
        if key.startswith(_UNSEEN):
            note = f"{_checks_in_words(answered)} These join as model-labelled, and are not scored."
            return Asked(key, self._about_unseen(answered), [], note=note)
        rows = self._rows_in(key)
        products = [
            answered.products.suggestion(one.label, self._nearest_photo(one))
            for one in self._likeness.products(rows, answered.labels)[:_OFFERED]
        ]
        return Asked(key, self._about(key), [self._photos[row].shown for row in rows], products)

    def _about(self, key: str) -> Question:
        photos = [self._photos[row] for row in self._rows_in(key)]
        is_one = len(photos) == 1
        declining = [Correction(EXCLUDE, photo.path) for photo in photos]
        declining += self._checks(key, photos, None)
        return Question(
            text=f"Which product {'does this photo' if is_one else 'do these photos'} show?",
            pictures=[Picture(path=str(photo.file), removable=not is_one) for photo in photos],
            options=[
                Option(
                    text="Not a product photo" if is_one else "Not product photos", rows=declining
                )
            ],
            about=[str(photo.file) for photo in photos],
        )

    def _about_unseen(self, answered: _Answered) -> Question:
        rows = self._unseen(answered)
        filing = [Correction(ASSIGN, self._photos[row].path, self._known[row]) for row in rows]
        return Question(
            text=f"File the other {counted(len(rows), 'known photo')} without looking?",
            pictures=[],
            options=[Option(text="File them", rows=filing)],
            about=[],
        )

    def _nearest_photo(self, product: Candidate) -> Shown:
        if product.is_new_photo:
            return self._photos[product.row].shown
        return Shown(self._root, self._entries[product.row])

    # What an answer stores

    def _rows_for(self, key: str, reply: Reply) -> tuple[list[Correction], list[Pin]]:
        """It copies the photos in. Their paths are their hashes, so the rows need no pins."""
        answered = self._answered()
        if not self._is_open(key, answered):
            raise AlreadyAnswered
        if key.startswith(_UNSEEN):
            rows = self._about_unseen(answered).options[0].rows
        else:
            rows = self._rows_about(key, reply, answered)
        filed = [
            self._photos[self._by_path[r.target]] for r in rows if r.action in (CONFIRM, ASSIGN)
        ]
        for photo in filed:
            if (
                filed_path(photo.file) != photo.path
                or self.project.filed.add(photo.file) != photo.path
            ):
                raise PipelineError(
                    f"{photo.file} has changed since review began. Skip it, or start review again."
                )
        return rows, []

    def _rows_about(self, key: str, reply: Reply, answered: _Answered) -> list[Correction]:
        question, numbered = self._about(key), dict(enumerate(self._rows_in(key)))
        kept = kept_in(question, reply.taken_out)
        photos = {n: self._photos[r] for n, r in numbered.items() if question.about[n] in kept}
        if not photos:
            raise PipelineError("every photo is taken out. Put one back, or skip the question.")
        if reply.new_product:
            proposed = filter(PLACEHOLDER.fullmatch, (photo.new_name for photo in photos.values()))
            spare = chain(proposed, (new_label(f"{key}-{again}") for again in count()))
            label, rows = answered.products.start(reply.new_product, spare)
        elif reply.product is None:
            paths = {photo.path for photo in photos.values()}
            return [row for row in question.options[0].rows if row.target in paths]
        elif reply.product in answered.products:
            label, rows = reply.product, answered.products.naming(reply.product)
        else:
            raise PipelineError(f"there is no product {reply.product} any more. Reload the page.")
        for number, photo in photos.items():
            rows.append(Correction(CONFIRM, photo.path, label))
            if colour := reply.colours.get(number, "").strip():
                rows.append(Correction(COLOUR, photo.path, checked_name(colour)))
        return rows + self._checks(key, photos.values(), label)

    def _checks(
        self, key: str, photos: Iterable[AssignedPhoto], label: str | None
    ) -> list[Correction]:
        """How `assign` did on a spot check's `known` photos, if they show this product."""
        return [
            Correction(CHECK, photo.path, RIGHT if label == assigned else WRONG)
            for photo in photos
            if key.startswith(_SPOT_CHECK)
            and (assigned := self._known.get(self._by_path[photo.path]))
        ]

    def _summary(self, answered: _Answered) -> str:
        left = len(self._photos) - len(answered.labels) - len(answered.declined)
        parts = [
            f"Filed {len(answered.labels):,} of {counted(len(self._photos), 'photo')}: "
            f"{len(answered.labels) - len(answered.unseen):,} by you, and "
            f"{len(answered.unseen):,} unseen, as model-labelled. "
            f"You started {counted(len(answered.products.started), 'new product')}."
        ]
        if answered.declined:
            parts.append(f"You declined {counted(len(answered.declined), 'photo')}.")
        if self._catalogued:
            parts.append(f"The catalogue already had {counted(self._catalogued, 'other photo')}.")
        parts.append(_checks_in_words(answered))
        if left:
            parts.append(f"Still open: {counted(left, 'photo')}. The same command asks about them.")
        if answered.labels:
            parts.append("Next: pipeline-alex export labels --out import.csv")
        return "\n".join(parts)


def _checks_in_words(answered: _Answered) -> str:
    checks, right = len(answered.checks), sum(answered.checks.values())
    if not checks:
        return "No known photo has been spot-checked."
    said = f"The decision 'known' was right in {right} of {counted(checks, 'spot check')}."
    if _CHECKS_PER_WRONG * (checks - right) > checks and not answered.unseen:
        said += " That is under nine in ten, so no photo has been filed unseen."
    return said


def _still_known(photos: list[AssignedPhoto], likeliest: list[str]) -> dict[int, str]:
    """The labels of the `known` photos, in the random order of the spot checks.

    The table has paths alone, so each is checked against the photo that is there now.
    """

    def key(label: str) -> str:
        return without_leading_zeros(label_key(spelling(label)))

    rows = [row for row, photo in enumerate(photos) if photo.decision == KNOWN]
    known = [
        row for row in rows if likeliest[row] and key(likeliest[row]) == key(photos[row].label)
    ]
    if changed := sorted(set(rows) - set(known)):
        log.warning(
            f"the model no longer gives the table's label to {counted(len(changed), 'known photo')}"
            f", such as {photos[changed[0]].file}. The photo, the table or the project has changed "
            "since assign ran, so you will be asked."
        )
    return {row: likeliest[row] for row in sorted(known, key=lambda row: photos[row].hash)}
