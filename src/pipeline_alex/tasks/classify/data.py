"""Each image goes its own way, and each class is wanted in every split."""

from collections.abc import Collection, Mapping

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.label_schema import LabelKind
from pipeline_alex.errors import PipelineError
from pipeline_alex.packing.batching import Singly
from pipeline_alex.tasks.one_label import OneLabel
from pipeline_alex.text import counted

_TINY_CLASS = 10


class ClassifyData(OneLabel, Singly):
    label_kind: LabelKind = "class"
    fewest_units = 1

    def split_key(self, entry: Entry) -> str:
        return entry.path

    def strata(self, unit: list[Entry]) -> list[str]:
        return [unit[0].label]

    def check_start(self, names: Collection[str]) -> None:
        if len(names) < 2:
            raise PipelineError(
                f"images: {'only one class has' if names else 'no image has'} a label. Name the "
                "classes with `init --classes hat,shoes,…` (index.classes), put the images in a "
                "folder per class, or add a table with path and label columns."
            )

    def check_split(self, split: str, by_label: Mapping[str, list[Entry]]) -> None:
        if len(by_label) < (2 if split == "train" else 1):
            raise PipelineError(
                f"images: too few images to split. {split} has {counted(len(by_label), 'class')}. "
                "Classifying needs two classes or more, with three different images each."
            )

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
