"""Recognising how a user's images are laid out. A new layout is one function, listed here."""

from collections.abc import Callable

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.layouts.folders import read_folders
from pipeline_alex.dataset.layouts.idx import read_idx_files
from pipeline_alex.dataset.layouts.lists import read_lists
from pipeline_alex.dataset.layouts.names import read_names
from pipeline_alex.dataset.layouts.old_batches import read_old_batches
from pipeline_alex.dataset.layouts.reading import LabelKind, Reading
from pipeline_alex.dataset.layouts.table import read_tables
from pipeline_alex.dataset.walk import Listing
from pipeline_alex.errors import PipelineError

# In the order in which they are tried.
LAYOUTS: dict[str, Callable[[Listing, IndexSettings, LabelKind], Reading | None]] = {
    "names": read_names,
    "batches": read_old_batches,
    "idx": read_idx_files,
    "lists": read_lists,
    "folders": read_folders,
    "table": read_tables,
}


def recognise(listing: Listing, settings: IndexSettings, kind: LabelKind) -> Reading:
    chosen = "table" if settings.table and settings.layout == "auto" else settings.layout
    for layout in LAYOUTS if chosen == "auto" else [chosen]:
        if reading := LAYOUTS[layout](listing, settings, kind):
            reading.description += f" (layout {layout}; index.layout chooses another)"
            return reading
    if chosen != "auto":
        raise PipelineError(
            f"index.layout is {chosen}, but {listing.root} holds nothing of that kind. "
            "Set it to auto" + (", or give index.pattern." if chosen == "names" else ".")
        )
    raise PipelineError(
        f"images: found no images of two or more labels in {listing.root}. Put them in a folder "
        "per item or class, add a table with path and label columns, or set index.pattern "
        "if the label is in the file names."
    )
