"""Each image goes its own way, and each class is wanted in every split."""

from collections.abc import Iterator, Mapping

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.reading import LabelKind
from pipeline_alex.dataset.splits import name_hash
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import counted

_TINY_CLASS = 10


class ClassifyData:
    label_kind: LabelKind = "class"
    fewest_units = 1
    sides: tuple[str, ...] = ("",)

    def split_key(self, entry: Entry) -> str:
        return entry.path

    def strata(self, unit: list[Entry]) -> list[str]:
        return [unit[0].label]

    def names_in(self, label: str) -> list[str]:
        return [label]

    def amended(self, label: str, answer: str) -> str:
        return answer

    def check_split(self, split: str, by_label: Mapping[str, list[Entry]]) -> None:
        if len(by_label) < (2 if split == "train" else 1):
            raise PipelineError(
                f"images: too few images to split. {split} has {counted(len(by_label), 'class')}. "
                "Classifying needs two classes or more, with three different images each."
            )

    def units(self, entries: list[Entry], capacity: int) -> Iterator[tuple[int, list[Entry]]]:
        return ((name_hash(entry.path), [entry]) for entry in entries)

    def rows(self, unit: list[int]) -> list[list[int]]:
        return [unit]

    def units_of_packed(self, labels: list[int]) -> list[list[int]]:
        return [[image] for image in range(len(labels))]

    def label_findings(
        self, sizes: Mapping[str, int], splits: Mapping[str, set[str]]
    ) -> dict[str, list[str]]:
        return {
            f"tiny classes, of fewer than {_TINY_CLASS} images": [
                f"{label} ({size})" for label, size in sizes.items() if size < _TINY_CLASS
            ],
            "classes with no training image": [
                label for label, found in splits.items() if "train" not in found
            ],
        }
