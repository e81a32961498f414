"""A data set's pictures, for a page. The client names a key, and never a path."""

import io
from pathlib import Path

from fastapi import HTTPException, Response
from PIL import Image

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.decode import Framing
from pipeline_alex.images.opening import BadImage
from pipeline_alex.packing.originals import entry_pixels, entry_size


def picture_response(root: Path, entry: Entry | None, longest: int) -> Response:
    """As a JPEG, upright and cut to its box, and only while the file is the one that was indexed.

    Its URL must change with the file's bytes, since browsers are told to keep it.
    """
    try:
        if entry is None:
            raise HTTPException(404, "there is no such picture.")
        height, width = entry_size(root, entry)
        scale = min(1.0, longest / max(height, width))
        size = max(1, round(height * scale)), max(1, round(width * scale))
        pixels = entry_pixels(root, entry, Framing(size, "stretch"))
    except (BadImage, PipelineError, OSError):
        raise HTTPException(404, "that picture has changed or gone.") from None
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=88)
    kept = {"Cache-Control": "private, max-age=86400, immutable"}
    return Response(buffer.getvalue(), headers=kept, media_type="image/jpeg")
