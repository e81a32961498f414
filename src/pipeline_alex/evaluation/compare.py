"""Two models on the same test images, and whether their difference is more than noise."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.index import Index, build_index
from pipeline_alex.dataset.survey import Survey
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.decode import Pixels, upright_size
from pipeline_alex.images.opening import BadImage
from pipeline_alex.inference.model import Model
from pipeline_alex.machine import usable_cores
from pipeline_alex.packing.manifest import group_numbers
from pipeline_alex.packing.originals import arrays_kept_open, entry_pixels
from pipeline_alex.packing.packed import Packed
from pipeline_alex.scoring.intervals import resampled_interval
from pipeline_alex.tasks import Task, task_named
from pipeline_alex.tasks.parts import Labelled

_RESAMPLES = 2000
_DECODED_AT_ONCE = 64
_FEWEST_CHANGED = 6  # fewer cannot pass a sign test, however they fall


@dataclass(frozen=True)
class TestSet:
    root: Path
    entries: Callable[[], list[Entry]]  # asked for only where the packed pixels will not do
    labels: list[str]
    variants: NDArray[np.int64]
    groups: NDArray[np.int64]
    packed: Packed | None = None

    @classmethod
    def of_project(cls, data: Packed, images: Path, index: Path) -> "TestSet":
        test = data["test"]
        rows = np.flatnonzero(test.scored)
        labels = [data.names[number] for number in test.labels[rows]]

        def entries() -> list[Entry]:
            by_path = {entry.path: entry for entry in Index.load(index).entries if entry.used}
            if not all(test.paths[row] in by_path for row in rows):
                raise PipelineError(
                    "the batches are older than the index. Run `pipeline-alex pack`."
                )
            return [by_path[test.paths[row]] for row in rows]

        return cls(images, entries, labels, test.variants[rows], test.groups[rows], data)

    @classmethod
    def of_folder(cls, images: Path, task: Task) -> "TestSet":
        """The folder's test split if it has one, and otherwise all of it."""
        survey = Survey(images, IndexSettings(), task.label_kind)
        has_test = any(entry.split == "test" for entry in survey.reading.entries)
        root = survey.listing.root
        entries = [
            entry
            for entry in build_index(survey, task, 0, None).entries
            if entry.used
            and (entry.split == "test" or not has_test)
            and (entry.row is not None or upright_size(root / entry.file, entry.box))
        ]
        if not entries:
            raise PipelineError(f"--images {images} holds no labelled image files.")
        names = [f"{e.label}\n{e.variant}" if e.variant else e.path for e in entries]
        variants = np.unique(names, return_inverse=True)[1]
        groups = np.array(group_numbers(entries))
        return cls(root, lambda: entries, [e.label for e in entries], variants, groups)

    def images_for(self, model: Model) -> Iterator[Pixels]:
        if self.packed and self.packed.framing == model.network.framing:
            test = self.packed["test"]
            yield from (test.image(int(row)) for row in np.flatnonzero(test.scored))
            return

        def load(entry: Entry) -> Pixels:
            try:
                return entry_pixels(self.root, entry, model.network.framing)
            except BadImage as error:
                raise PipelineError(f"{self.root / entry.path}: {error.reason}") from error

        entries = self.entries()
        with ThreadPoolExecutor(usable_cores()) as pool, arrays_kept_open():
            for start in range(0, len(entries), _DECODED_AT_ONCE):
                yield from pool.map(load, entries[start : start + _DECODED_AT_ONCE])


def compare(first: Model, second: Model, test: TestSet) -> list[str]:
    """A line for each score."""
    if first.task != second.task:
        raise PipelineError(f"{first.path} and {second.path} are for different tasks.")
    (every_unit, a), (_, b) = (_per_image(model, test) for model in (first, second))
    lines = [f"A: {first.path}", f"B: {second.path}", f"on {len(test.labels):,} test images"]
    for name in (name for name in a if name in b):
        if not (known := ~np.isnan(a[name] + b[name])).any():
            continue
        old, new, units = a[name][known], b[name][known], every_unit[known]
        gain = new - old
        low, high = resampled_interval(gain, units, _RESAMPLES)
        verdict = "within noise"
        if low * high > 0 and len(np.unique(units[gain != 0])) >= _FEWEST_CHANGED:
            verdict = f"{'B' if low > 0 else 'A'} is better, by more than noise"
        lines.append(
            f"{name}: A {old.mean():.4f}, B {new.mean():.4f}, B - A {gain.mean():+.4f} "
            f"(95% interval {low:+.4f} to {high:+.4f}): {verdict}"
        )
    return lines


def _per_image(
    model: Model, test: TestSet
) -> tuple[NDArray[np.int64], dict[str, NDArray[np.float64]]]:
    names = {name for label in test.labels for name in task_named(model.task).names_in(label)}
    if model.classes and not names & set(model.classes):
        raise PipelineError(f"{model.path} knows none of the test images' classes.")
    outputs = torch.from_numpy(model.outputs(test.images_for(model)))
    return model.answers.compared(
        outputs, model.classes, Labelled(test.labels, test.variants, test.groups)
    )
