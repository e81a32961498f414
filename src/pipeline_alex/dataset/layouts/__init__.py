"""Reading a user's images as the settings say. What the settings leave open, `detect` fills in.

`read_layout` takes labels from the paths (`folders`, `file_names`), from tables, or from both
(`join_folders`), and ends with `postprocess`. Lists, label files and shops' exports first become
plain tables. Each table is then opened (`open_tables`), read (`table_reader`) and joined with the
others (`join_tables`).
"""

from pathlib import Path

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.entry import LOST, Entry
from pipeline_alex.dataset.filed import copies_by_name_hash, hashes_in_name
from pipeline_alex.dataset.layouts.file_names import read_names
from pipeline_alex.dataset.layouts.finder import ImageFinder
from pipeline_alex.dataset.layouts.folders import read_folders, read_unlabelled
from pipeline_alex.dataset.layouts.idx import read_idx_files
from pipeline_alex.dataset.layouts.ignored_images import set_cache_aside, set_thumbnails_aside
from pipeline_alex.dataset.layouts.join_folders import FolderTableJoin
from pipeline_alex.dataset.layouts.join_tables import join_tables
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.dataset.layouts.open_tables import read_sources
from pipeline_alex.dataset.layouts.parsed import ParsedLayout
from pipeline_alex.dataset.layouts.postprocess import postprocess
from pipeline_alex.dataset.layouts.shop_formats import SHOPS
from pipeline_alex.dataset.layouts.theano_batches import read_theano_batches
from pipeline_alex.dataset.walk import Listing, lost_folders
from pipeline_alex.errors import PipelineError

ARRAY_READERS = {"batches": read_theano_batches, "idx": read_idx_files}


def is_complete(settings: IndexSettings) -> bool:
    """Whether the settings say all that the readers need."""
    if settings.layout == "auto":
        return False
    if not settings.table:
        return settings.layout not in ("table", "lists")
    needed = {"label", "path", "item"} if settings.format in SHOPS else {"label", "path"}
    is_named = needed <= settings.columns.keys() or {"a", "b"} <= settings.columns.keys()
    return settings.format != "auto" and is_named


def read_layout(
    listing: Listing, settings: IndexSettings, schema: LabelSchema, project: Path | None = None
) -> ParsedLayout:
    """Every image that the layout names, with its label and any split that the data gives."""
    if settings.layout in ARRAY_READERS:
        if (arrays := ARRAY_READERS[settings.layout](listing)) is None:
            raise nothing_found(listing, settings)
        return arrays
    finder = ImageFinder(listing, settings.download)
    parsed = read_without_tables(finder, settings)
    is_flat_folder = settings.layout == "folders" and parsed is None and not finder.lost_folders
    if is_flat_folder and finder.images:
        parsed = read_unlabelled(finder)
    if settings.table:
        parsed = _with_tables(parsed, finder, settings, schema)
    if parsed is None:
        raise nothing_found(listing, settings)
    if settings.label_names:
        parsed.read.append(settings.label_names)
    if listing.walked:
        set_thumbnails_aside(parsed, finder)
    if project and settings.table:
        _use_filed_copies(parsed, finder, copies_by_name_hash(project, listing.root))
    postprocess(parsed, settings, schema)
    return parsed


def _use_filed_copies(parsed: ParsedLayout, finder: ImageFinder, copies: dict[str, str]) -> None:
    """The shop's next export names the photos that it has imported, but does not bring them."""
    for entry in parsed.entries if copies else ():
        copy = next(filter(None, map(copies.get, hashes_in_name(entry))), None)
        if copy and not (finder.can_download if entry.url else finder.exists(entry.file)):
            entry.file = copy


def _with_tables(
    folders: ParsedLayout | None, finder: ImageFinder, settings: IndexSettings, schema: LabelSchema
) -> ParsedLayout:
    """Where folders and tables both have labels, `index.layout` says whose count."""
    sources = read_sources(finder, settings, schema)
    parsed = join_tables(sources, finder.root, schema)
    if folders and settings.layout in ("folders", "names"):
        parsed = FolderTableJoin(folders, parsed, schema, finder.root).with_folders_labels()
    elif folders and any(source.has_labels for source in sources):
        parsed = FolderTableJoin(folders, parsed, schema, finder.root).with_tables_labels()
    # A file that turns up later in a folder that was not listed would go unnoticed.
    parsed.provisional = finder.has_listed_folder and any(s.found < len(s.entries) for s in sources)
    return parsed


def read_without_tables(finder: ImageFinder, settings: IndexSettings) -> ParsedLayout | None:
    """The labels that the files' names or their folders give."""
    parsed: ParsedLayout | None
    if settings.pattern and settings.layout in ("names", "folders"):
        parsed = read_names(finder, settings.pattern)
    else:
        parsed = read_folders(finder, settings) if settings.layout != "names" else None
    if parsed:
        set_cache_aside(parsed, finder)
        parsed.entries += [Entry(name).set_aside("missing", LOST) for name in finder.lost_folders]
    return parsed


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
