"""An item's photos stay together: in one split, and paired up in the A and B files of one batch."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from statistics import median

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.label_schema import LabelKind
from pipeline_alex.dataset.splits import name_hash
from pipeline_alex.errors import PipelineError
from pipeline_alex.tasks.one_label import OneLabel
from pipeline_alex.text import composed, counted

_GIANT_ITEM = 100  # photos, at the least


class MatchData(OneLabel):
    label_kind: LabelKind = "item"
    fewest_units = 2  # with one item in a split, every search succeeds
    sides: tuple[str, ...] = ("A", "B")

    def split_key(self, entry: Entry) -> str:
        return entry.label

    def strata(self, unit: list[Entry]) -> list[str]:
        return ["can be matched"] if _can_be_matched(unit) else []

    def check_start(self, names: Collection[str]) -> None:
        """Photos can be grouped with no label at all."""

    def check_split(self, split: str, by_label: Mapping[str, list[Entry]]) -> None:
        matchable = sum(map(_can_be_matched, by_label.values()))
        if not matchable or len(by_label) < self.fewest_units:
            raise PipelineError(
                f"images: too few items to split. {split} has {counted(len(by_label), 'item')}, "
                f"{matchable} with two different photos, and each of train, val and test "
                "needs 2. Add items, or use the task classify if the folders are classes."
            )

    def units(self, entries: list[Entry], capacity: int) -> Iterator[tuple[int, list[Entry]]]:
        items = defaultdict(list)
        for entry in entries:
            items[entry.label].append(entry)
        even = capacity + capacity % 2
        for label, photos in items.items():
            photos.sort(key=lambda entry: (entry.role, entry.variant, composed(entry.path)))
            for start in range(0, len(photos), even):
                yield name_hash(label, start), photos[start : start + even]

    def rows(self, unit: list[int]) -> list[list[int]]:
        """An item's halves are paired, so roles and variants face each other."""
        half = (len(unit) + 1) // 2
        return [unit[:half], unit[half:] + unit[: len(unit) % 2]]

    def units_of_packed(self, labels: list[int]) -> list[list[int]]:
        return [list(item) for _, item in groupby(range(len(labels)), labels.__getitem__)]

    def label_findings(
        self, sizes: Mapping[str, int], splits: Mapping[str, set[str]]
    ) -> dict[str, list[str]]:
        usual = median(sizes.values()) if sizes else 0
        return {
            "giant items, which may be a folder of odds and ends rather than one product": [
                f"{label} ({size:,} photos, where most have {usual:g})"
                for label, size in sizes.items()
                if size > max(_GIANT_ITEM, 10 * usual)
            ],
            "items with one photo, kept for training and as distractors": [
                label for label, size in sizes.items() if size == 1
            ],
        }


def _can_be_matched(photos: list[Entry]) -> bool:
    return len({entry.variant or entry.content for entry in photos}) > 1
