"""A project's index: today's images, under the splits and the corrections that it remembers."""

from collections import defaultdict
from functools import partial

from pipeline_alex.dataset.corrections import MERGE, read_corrections
from pipeline_alex.dataset.detect.saved_layout import LAYOUT_FILE
from pipeline_alex.dataset.entry import Entry, load_entries
from pipeline_alex.dataset.history import SPLITS_LOCK, History
from pipeline_alex.dataset.index import ENTRIES, EarlierRuns, Index, build_index, draw_of
from pipeline_alex.dataset.inventory import Inventory
from pipeline_alex.dataset.pins import CORRECTIONS_LOCK, read_pins, write_pins
from pipeline_alex.dataset.scan import DatasetScan
from pipeline_alex.files import read_json
from pipeline_alex.packing.resaved import find_originals, with_thumbnails
from pipeline_alex.tasks import task_named
from pipeline_alex.workspace import Project

# What `index` writes into config/, and a clone needs.
REMEMBERED = (SPLITS_LOCK, CORRECTIONS_LOCK, LAYOUT_FILE)


def recall(project: Project, scan: DatasetScan) -> EarlierRuns:
    history = History.read(project.root / SPLITS_LOCK)
    pins = read_pins(project.root / CORRECTIONS_LOCK)
    return EarlierRuns(
        history if history.draws else _stored_history(project),
        pins,
        partial(find_originals, project.results("pack"), pins, scan.listing.root),
    )


def index_of(project: Project, scan: DatasetScan, earlier: EarlierRuns | None = None) -> Index:
    """Builds the index in memory, and writes nothing."""
    corrections = project.path(project.config.index.corrections)
    earlier = earlier or recall(project, scan)
    return build_index(scan, project.task, project.config.seed, corrections, earlier)


def inventory_of(project: Project) -> Inventory:
    index, history = project.results("index"), project.root / SPLITS_LOCK
    return Inventory(
        project.scratch, index, project.config.pack.max_bad, history, project.config.images
    )


def remember(project: Project, earlier: EarlierRuns, index: Index) -> None:
    assert index.draw
    pins = with_thumbnails(index.pins, project.scan.listing.root, index.entries)
    # The pins first: their labels have followed renames that the new history no longer shows.
    write_pins(project.root / CORRECTIONS_LOCK, pins)
    history = earlier.history.updated(index.entries, index.given_labels, index.draw)
    history.save(project.root / SPLITS_LOCK)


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
    for row, _ in read_corrections(project.path(config.index.corrections)):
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
