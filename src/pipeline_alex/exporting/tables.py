"""The project's tables, read again, since an import file repeats cells that the index drops."""

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.finder import ImageFinder
from pipeline_alex.dataset.layouts.open_tables import read_sources
from pipeline_alex.dataset.layouts.table_reader import TableReader
from pipeline_alex.dataset.scan import DatasetScan
from pipeline_alex.images.box import Box

ImageKey = tuple[str, Box | None]


def table_readers(scan: DatasetScan) -> list[TableReader]:
    """A reader for each table that gives labels. Each knows the rows of its images."""
    settings = scan.detected.settings
    if settings.layout != "table" or not settings.table:
        return []
    finder = ImageFinder(scan.listing, settings.download)
    sources = read_sources(finder, settings, scan.schema)
    readers = [
        TableReader(s, finder, settings, scan.schema) for s in sources if s.named.get("label")
    ]
    for reader in readers:
        reader.read()
    return readers


def image_key(entry: Entry) -> ImageKey:
    """Equal for a reader's entry and the index's."""
    return entry.url or entry.file, entry.box
