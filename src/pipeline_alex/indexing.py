"""A project's index: today's images, under the splits and the corrections that it remembers."""

from functools import partial

from pipeline_alex.dataset.corrections import MERGE, read_corrections
from pipeline_alex.dataset.detect.memory import LAYOUT_FILE
from pipeline_alex.dataset.entry import load_entries
from pipeline_alex.dataset.history import SPLITS_LOCK, History
from pipeline_alex.dataset.index import ENTRIES, Earlier, Index, build_index, draw_of
from pipeline_alex.dataset.inventory import Inventory
from pipeline_alex.dataset.pins import CORRECTIONS_LOCK, read_pins, write_pins
from pipeline_alex.dataset.survey import Survey
from pipeline_alex.files import read_json
from pipeline_alex.packing.resaved import find_originals
from pipeline_alex.tasks import task_named
from pipeline_alex.workspace import Project

# What `index` writes into config/, and a clone needs.
REMEMBERED = (SPLITS_LOCK, CORRECTIONS_LOCK, LAYOUT_FILE)


def recall(project: Project, survey: Survey) -> Earlier:
    history = History.read(project.root / SPLITS_LOCK)
    return Earlier(
        history if history.draws else _stored_history(project),
        read_pins(project.root / CORRECTIONS_LOCK),
        partial(find_originals, project.results("pack"), survey.listing.root),
    )


def index_of(project: Project, survey: Survey, earlier: Earlier | None = None) -> Index:
    """It writes nothing."""
    corrections = project.path(project.config.index.corrections)
    earlier = earlier or recall(project, survey)
    return build_index(survey, project.task, project.config.seed, corrections, earlier)


def inventory_of(project: Project) -> Inventory:
    index, history = project.results("index"), project.root / SPLITS_LOCK
    return Inventory(project.scratch, index, project.config.pack.max_bad, history)


def remember(project: Project, earlier: Earlier, index: Index) -> None:
    assert index.draw
    # The pins first: their labels have followed renames that the new history no longer shows.
    write_pins(project.root / CORRECTIONS_LOCK, index.pins)
    history = earlier.history.updated(index.entries, index.given_labels, index.draw)
    history.save(project.root / SPLITS_LOCK)


def _stored_history(project: Project) -> History:
    """A project that has not recorded its splits starts from those of its last run."""
    folder, config = project.results("index"), project.config
    if read_json(folder / ENTRIES) is None:
        return History()
    entries = load_entries(folder / ENTRIES)
    now = {"task": config.task, "seed": config.seed, **dict(config.index)}
    then = now | (read_json(folder / "receipt.json") or {}).get("settings", {})
    kind = task_named(then["task"]).label_kind
    rows = read_corrections(project.path(config.index.corrections))
    merged = {row.value for row, _ in rows if row.action == MERGE}
    corrected = {e.label for e in entries if merged.intersection(project.task.names_in(e.label))}
    draw = draw_of(entries, kind, then["seed"], then["val"], then["test"])
    return History.of_index(entries, draw, corrected)
