"""A data set's pictures, for a page. The client names a key, and never a path."""

from pathlib import Path

from fastapi import HTTPException, Response

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.opening import BadImage
from pipeline_alex.images.pictures import as_jpeg, framing_within
from pipeline_alex.packing.originals import entry_pixels, entry_size


def picture_response(root: Path, entry: Entry | None, longest: int) -> Response:
    """As a JPEG, upright and cut to its box, and only while the file is the one that was indexed.

    Its URL must change with the file's bytes, since browsers are told to keep it.
    """
    try:
        if entry is None:
            raise HTTPException(404, "there is no such picture.")
        pixels = entry_pixels(root, entry, framing_within(longest, *entry_size(root, entry)))
    except (BadImage, PipelineError, OSError):
        raise HTTPException(404, "that picture has changed or gone.") from None
    kept = {"Cache-Control": "private, max-age=86400, immutable"}
    return Response(as_jpeg(pixels), headers=kept, media_type="image/jpeg")
