"""The labelled images that `compare` scores on, packed as each model needs them."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from pipeline_alex.config.schema import IndexSettings, PackSettings
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.index import Index, build_index
from pipeline_alex.dataset.scan import DatasetScan, images_root
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.decode import Framing
from pipeline_alex.machine import usable_cores
from pipeline_alex.packing.assemble import find_near_duplicates, finish_batches
from pipeline_alex.packing.audit import mark_leaks
from pipeline_alex.packing.batching import plan_batches
from pipeline_alex.packing.manifest import describe_contents
from pipeline_alex.packing.packed import Packed
from pipeline_alex.packing.packer import Packer
from pipeline_alex.tasks import Task
from pipeline_alex.workspace import Project


@dataclass
class HeldOut:
    task: Task
    scratch: Path  # for the batches that have to be made
    source: Project | Path
    _packed: dict[Framing, Packed] = field(default_factory=dict)
    _entries: list[Entry] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.source, Project):
            data = Packed(self.source.results("pack"))
            if data.task != self.task.name:
                raise PipelineError(
                    f"this project's task is {data.task}, and the models' is {self.task.name}. "
                    "Give labelled images with --images."
                )
            self._packed[data.framing] = data

    def packed(self, framing: Framing) -> Packed:
        if framing not in self._packed:
            self._packed[framing] = self._pack(framing)
        if not self._packed[framing]["test"].scored.any():
            raise PipelineError("there are no labelled test images. Give some with --images.")
        return self._packed[framing]

    def _pack(self, framing: Framing) -> Packed:
        source, is_first = self.source, not self._packed
        if self._entries is None:
            found = self._of_project(source) if isinstance(source, Project) else self._of(source)
            # Only matching searches the other splits.
            needs_all = self.task.label_kind == "item"
            self._entries = [entry for entry in found if needs_all or entry.split == "test"]
        root = images_root(source.images if isinstance(source, Project) else source)
        packer = Packer(root, self.scratch / str(len(self._packed)), framing, self.task)
        batches = plan_batches(self._entries, self.task, PackSettings().batch_size)
        finished, _ = finish_batches(packer, batches, usable_cores())
        if is_first:
            mark_leaks(find_near_duplicates(packer, finished))
        return Packed(packer.folder, describe_contents(finished, self.task.name, framing))

    def _of_project(self, project: Project) -> list[Entry]:
        """The packed images, each scored or not as the audit left it."""
        if not project.has_images:
            raise PipelineError(
                "a model takes another size than the batches have, so the raw images are needed, "
                f"and there are none at {project.images}. Put them there."
            )
        indexed = {e.path: e for e in Index.load(project.results("index")).entries if e.used}
        data, entries = next(iter(self._packed.values())), []
        for split in data.splits:
            for path, scored in zip(split.paths, split.scored.tolist(), strict=True):
                if path not in indexed or indexed[path].split != split.name:
                    raise PipelineError(
                        "the batches are older than the index. Run `pipeline-alex pack`."
                    )
                entries.append(replace(indexed[path], scored=scored))
        return entries

    def _of(self, images: Path) -> list[Entry]:
        """The folder's test split if it has one, and otherwise all of it."""
        scan = DatasetScan(images, IndexSettings(), self.task.label_kind)
        has_test = any(entry.split == "test" for entry in scan.parsed.entries)
        entries = [entry for entry in build_index(scan, self.task, 0, None).entries if entry.used]
        if not entries:
            raise PipelineError(f"--images {images} holds no labelled image files.")
        return entries if has_test else [replace(e, split="test", scored=True) for e in entries]
