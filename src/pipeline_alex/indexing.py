"""A project's index: today's images, under the splits and the corrections that it remembers."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from pipeline_alex.dataset.corrections import MERGE, Correction, read_corrections
from pipeline_alex.dataset.detect.saved_layout import LAYOUT_FILE
from pipeline_alex.dataset.entry import Entry, load_entries
from pipeline_alex.dataset.history import SPLITS_LOCK, History
from pipeline_alex.dataset.index import ENTRIES, EarlierRuns, Index, build_index, draw_of
from pipeline_alex.dataset.inventory import Inventory
from pipeline_alex.dataset.label_tracking import find_renames
from pipeline_alex.dataset.pinned_corrections import PinnedCorrections
from pipeline_alex.dataset.pins import CORRECTIONS_LOCK, holding_corrections, read_pins, write_pins
from pipeline_alex.dataset.scan import DatasetScan
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import read_json
from pipeline_alex.packing.resaved import find_originals, with_thumbnails
from pipeline_alex.tasks import task_named
from pipeline_alex.workspace import Project

# What `index` writes into config/, and a clone needs.
REMEMBERED = (SPLITS_LOCK, CORRECTIONS_LOCK, LAYOUT_FILE)


def recall(project: Project, scan: DatasetScan, corrections: PinnedCorrections) -> EarlierRuns:
    history = History.read(project.root / SPLITS_LOCK)
    return EarlierRuns(
        history if history.draws else _stored_history(project),
        partial(find_originals, project.results("pack"), corrections.pins, scan.listing.root),
    )


def index_of(project: Project, scan: DatasetScan) -> Index:
    """Builds the index in memory, and writes nothing."""
    corrections = project.corrections()
    earlier = recall(project, scan, corrections)
    return build_index(scan, project.task, project.config.seed, corrections, earlier)


def inventory_of(project: Project) -> Inventory:
    index, history = project.results("index"), project.root / SPLITS_LOCK
    return Inventory(
        project.scratch, index, project.config.pack.max_bad, history, project.config.images
    )


def remember(
    project: Project, corrections: PinnedCorrections, earlier: EarlierRuns, index: Index
) -> None:
    """`corrections` are those that the index was built with. Review may have changed them since."""
    assert index.draw
    pins = with_thumbnails(index.pins, project.scan.listing.root, index.entries)
    given = (replace(e, label=index.given_labels.get(e.path, "")) for e in index.entries)
    # The pins first: their labels have followed renames that the new history no longer shows.
    with holding_corrections(project.scratch):
        if (now := read_pins(lock := project.root / CORRECTIONS_LOCK)) != corrections.pins:
            renames = find_renames(earlier.history.label_changes(given), project.task.names_in)
            pins = corrections.with_later_pins(pins, now, renames)
        write_pins(lock, pins)
        with suppress(PipelineError):  # the file may be half edited
            project.filed.delete_discarded(chain(corrections.rows, _rows_now(project)))
    history = earlier.history.updated(index.entries, index.given_labels, index.draw)
    history.save(project.root / SPLITS_LOCK)


def _rows_now(project: Project) -> Iterator[Correction]:
    yield from (row for row, _ in read_corrections(project.path(project.config.index.corrections)))


def _stored_history(project: Project) -> History:
    """A project that has not recorded its splits starts from those of its last run."""
    folder, config = project.results("index"), project.config
    if read_json(folder / ENTRIES) is None:
        return History()
    entries = load_entries(folder / ENTRIES)
    now = {"task": config.task, "seed": config.seed, **dict(config.index)}
    before = now | (read_json(folder / "receipt.json") or {}).get("settings", {})
    kind = task_named(before["task"]).label_kind
    merged_into = defaultdict(list)
    for row in _rows_now(project):
        if row.action == MERGE:
            merged_into[row.value].append(row.target)

    def given_label(entry: Entry) -> str | None:
        """The stored one is that after the corrections. A path often tells which was merged."""
        if entry.source:
            return None
        if merged_into.keys().isdisjoint(project.task.names_in(entry.label)):
            return entry.label
        names = [entry.label, *merged_into.get(entry.label, ())]
        in_path = [name for name in names if name.casefold() in entry.path.casefold()]
        return max(in_path, key=len, default=None) if len(names) > 1 else None

    draw = draw_of(entries, kind, before["seed"], before["val"], before["test"])
    return History().updated(entries, {entry.path: given_label(entry) for entry in entries}, draw)
