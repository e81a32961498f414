"""Finding an image of the index among the rows of the project's tables."""

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.images.box import Box

ImageKey = tuple[str, Box | None]


def image_key(entry: Entry) -> ImageKey:
    """Equal for a reader's entry and the index's."""
    return entry.url or entry.file, entry.box
