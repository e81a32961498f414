"""Reading a user's images as the settings say. What the settings leave open, `detect` fills in."""

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.entry import LOST, Entry
from pipeline_alex.dataset.layouts.extras import set_cache_aside, set_thumbnails_aside
from pipeline_alex.dataset.layouts.finder import Finder
from pipeline_alex.dataset.layouts.folders import read_folders, read_unlabelled
from pipeline_alex.dataset.layouts.idx import read_idx_files
from pipeline_alex.dataset.layouts.joining import join
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.dataset.layouts.names import read_names
from pipeline_alex.dataset.layouts.old_batches import read_old_batches
from pipeline_alex.dataset.layouts.reading import Reading
from pipeline_alex.dataset.layouts.settling import settle
from pipeline_alex.dataset.layouts.shops import SHOPS
from pipeline_alex.dataset.layouts.sources import read_sources
from pipeline_alex.dataset.layouts.with_folders import Overlap
from pipeline_alex.dataset.walk import Listing, lost_folders
from pipeline_alex.errors import PipelineError

ARRAYS = {"batches": read_old_batches, "idx": read_idx_files}


def is_complete(settings: IndexSettings) -> bool:
    """Whether the settings say all that the readers need."""
    if settings.layout == "auto":
        return False
    if not settings.table:
        return settings.layout not in ("table", "lists")
    needed = {"label", "path", "item"} if settings.format in SHOPS else {"label", "path"}
    is_named = needed <= settings.columns.keys() or {"a", "b"} <= settings.columns.keys()
    return settings.format != "auto" and is_named


def read_layout(listing: Listing, settings: IndexSettings, schema: LabelSchema) -> Reading:
    """Every image that the layout names, with its label and any split that the data gives."""
    if settings.layout in ARRAYS:
        if (arrays := ARRAYS[settings.layout](listing)) is None:
            raise nothing_found(listing, settings)
        return arrays
    finder = Finder(listing, settings.download)
    reading = read_without_tables(finder, settings)
    is_flat_folder = settings.layout == "folders" and reading is None and not finder.lost_folders
    if is_flat_folder and finder.images:
        reading = read_unlabelled(finder)
    if settings.table:
        reading = _with_tables(reading, finder, settings, schema)
    if reading is None:
        raise nothing_found(listing, settings)
    if settings.label_names:
        reading.read.append(settings.label_names)
    if listing.walked:
        set_thumbnails_aside(reading, finder)
    settle(reading, settings, schema)
    return reading


def _with_tables(
    folders: Reading | None, finder: Finder, settings: IndexSettings, schema: LabelSchema
) -> Reading:
    """Where folders and tables both have labels, `index.layout` says whose count."""
    sources = read_sources(finder, settings, schema)
    reading = join(sources, finder.root, schema)
    if folders and settings.layout in ("folders", "names"):
        reading = Overlap(folders, reading, schema, finder.root).with_folders_labels()
    elif folders and any(source.has_labels for source in sources):
        reading = Overlap(folders, reading, schema, finder.root).with_tables_labels()
    # A file that turns up later in a folder that was not listed would go unnoticed.
    reading.provisional = finder.widened and any(s.found < len(s.entries) for s in sources)
    return reading


def read_without_tables(finder: Finder, settings: IndexSettings) -> Reading | None:
    """The labels that the files' names or their folders give."""
    reading: Reading | None
    if settings.pattern and settings.layout in ("names", "folders"):
        reading = read_names(finder, settings.pattern)
    else:
        reading = read_folders(finder, settings) if settings.layout != "names" else None
    if reading:
        set_cache_aside(reading, finder)
        reading.entries += [Entry(name).set_aside("missing", LOST) for name in finder.lost_folders]
    return reading


def nothing_found(listing: Listing, settings: IndexSettings) -> PipelineError:
    if lost := lost_folders(listing):
        return PipelineError(
            f"images: {listing.root / lost[0]} is a link to nothing, and too few images are left. "
            "Mount its disk."
        )
    if (layout := settings.layout) not in ("auto", "folders"):
        return PipelineError(
            f"index.layout is {layout}, but {listing.root} holds nothing of that kind. "
            "Set it to auto" + (", or give index.pattern." if layout == "names" else ".")
        )
    return PipelineError(
        f"images: found no images in {listing.root}. Give the path of your images."
    )
