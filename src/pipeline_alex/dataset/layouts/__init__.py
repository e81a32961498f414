"""Recognising how a user's images are laid out, by what explains the files best."""

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.entry import LOST, Entry
from pipeline_alex.dataset.layouts.finder import Finder
from pipeline_alex.dataset.layouts.folders import read_folders, read_unlabelled
from pipeline_alex.dataset.layouts.headers import USE_TAG
from pipeline_alex.dataset.layouts.idx import read_idx_files
from pipeline_alex.dataset.layouts.joining import check_named_columns, join
from pipeline_alex.dataset.layouts.names import read_names
from pipeline_alex.dataset.layouts.old_batches import read_old_batches
from pipeline_alex.dataset.layouts.places import is_container, split_named
from pipeline_alex.dataset.layouts.reading import LabelKind, Reading
from pipeline_alex.dataset.layouts.settling import settle
from pipeline_alex.dataset.layouts.sources import Search
from pipeline_alex.dataset.layouts.table import Source
from pipeline_alex.dataset.layouts.weighing import Weighing
from pipeline_alex.dataset.walk import Listing, lost_folders
from pipeline_alex.errors import PipelineError

_ARRAYS = {"batches": read_old_batches, "idx": read_idx_files}


def recognise(listing: Listing, settings: IndexSettings, kind: LabelKind) -> Reading:
    is_open = settings.layout == "auto" and not (settings.table or settings.pattern)
    for layout, read in _ARRAYS.items():
        if (is_open or settings.layout == layout) and (arrays := read(listing)):
            return _described(arrays, layout)
    layout, reading = _read_files(listing, settings, kind)
    if reading is None:
        raise _nothing_found(listing, settings)
    settle(reading, settings, kind)
    return _described(reading, layout)


def _described(reading: Reading, layout: str) -> Reading:
    reading.description += f" (layout {layout}; index.layout chooses another)"
    return reading


def _read_files(
    listing: Listing, settings: IndexSettings, kind: LabelKind
) -> tuple[str, Reading | None]:
    finder, asked = Finder(listing), settings.layout
    if asked in _ARRAYS or (asked == "names" and not settings.pattern):
        return asked, None
    own: Reading | None
    if settings.pattern and (asked == "names" or (asked == "auto" and not settings.table)):
        layout, own = "names", read_names(finder, settings.pattern)
    else:
        layout, own = "folders", read_folders(finder, settings)
    if own:
        own.entries += [Entry(name).set_aside("missing", LOST) for name in finder.lost_folders]
    if asked in ("names", "folders"):
        return layout, own
    # Folders such as `images_001` and `images_002` are labels only if nothing else is.
    labels = {entry.label for entry in own.entries if entry.used} if own else set()
    has_labels = any(not is_container(n) or len(n) < 6 or n.isdigit() for n in labels)
    search = Search(finder, settings, kind, labels, guesses_label=not has_labels or asked != "auto")
    search.run()
    sources = _relevant(search, has_rival=own is not None and asked == "auto")
    check_named_columns(sources, settings, listing.root)
    reading = own if asked == "auto" else None
    if sources:
        reading = _with_tables(own, layout, sources, listing, settings, kind)
        if reading is not own:
            layout = "lists" if all(source.is_list for source in sources) else "table"
    if reading is None and asked == "auto" and finder.images and not finder.lost_folders:
        search.check_all_read()
        reading = read_unlabelled(finder)
    if reading:
        reading.notes += search.unread
        # A file that turns up later in a folder that was not listed would go unnoticed.
        reading.provisional = finder.widened and any(s.found < len(s.entries) for s in sources)
    return layout, reading


def _relevant(search: Search, *, has_rival: bool) -> list[Source]:
    """A table that names no file here counts only where nothing else does."""
    sources, settings = search.sources, search.settings
    if not any(source.entries for source in sources):
        return []
    is_any_found = any(source.found for source in sources)
    if settings.table or not (is_any_found or has_rival):
        return sources
    kept = []
    for source in sources:
        is_fetched = settings.download and any(entry.url for entry in source.entries)
        if source.found or is_fetched or (is_any_found and split_named(source.stem)):
            kept.append(source)
        elif source.entries:
            first = source.entries[0].path
            search.unread.append(f"{source.name} is not used: it names absent files, as {first}.")
    return kept


def _with_tables(
    own: Reading | None,
    layout: str,
    sources: list[Source],
    listing: Listing,
    settings: IndexSettings,
    kind: LabelKind,
) -> Reading:
    tables = join(sources, listing.root, kind)
    labelled = [s for s in sources if s.has_labels]
    if own is None:
        if not labelled and (unsure := next((s for s in sources if s.possible_labels), None)):
            raise PipelineError(
                f"{listing.root / unsure.name} names the images, but no column of it is plainly "
                f"their label. Set index.columns.label to one of "
                f"{', '.join(unsure.possible_labels)}, or to null if they have none. {USE_TAG}"
            )
        return tables
    in_folders = {entry.file for entry in own.entries if entry.used}
    own.notes += [
        f"{s.name} names images that have no label, but no column of it is plainly one. If one is, "
        "rename its header to label."
        for s in sources
        if not s.has_labels
        and any(e.columns and e.split != "test" and e.file not in in_folders for e in s.entries[:1])
    ]
    weighing = Weighing(own, tables, kind, listing.root, "group" not in settings.columns)
    if layout == "names":
        return weighing.without_tables_labels()
    is_chosen = settings.table or settings.layout != "auto" or settings.columns.get("label")
    # Caffe's lists and a shop's export leave no doubt of what they are.
    is_plain = any(s.shop or (s.is_list and split_named(s.name[:-4])) for s in labelled)
    if labelled and (is_chosen or is_plain or kind == "tag"):
        return weighing.with_tables_labels()
    return weighing.choose(labelled[0].label_key if labelled else "")


def _nothing_found(listing: Listing, settings: IndexSettings) -> PipelineError:
    if lost := lost_folders(listing):
        return PipelineError(
            f"images: {listing.root / lost[0]} is a link to nothing, and too few images are left. "
            "Mount its disk."
        )
    if (layout := settings.layout) != "auto":
        return PipelineError(
            f"index.layout is {layout}, but {listing.root} holds nothing of that kind. "
            "Set it to auto" + (", or give index.pattern." if layout == "names" else ".")
        )
    return PipelineError(
        f"images: found no images in {listing.root}. Give the path of your images."
    )
