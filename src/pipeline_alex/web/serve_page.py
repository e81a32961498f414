"""The routes that only `serve`'s page uses. They are no part of the API, so /docs omits them."""

from collections.abc import Awaitable, Callable
from typing import IO, Any

from fastapi import APIRouter, Response, UploadFile

from pipeline_alex.dataset.other_columns import leading_columns
from pipeline_alex.images.box import Box
from pipeline_alex.images.budget import MAX_PIXELS, in_flight
from pipeline_alex.images.decode import decode, decoded_size
from pipeline_alex.images.pictures import as_jpeg, data_url, framing_within
from pipeline_alex.serving.live import Live
from pipeline_alex.web.site import Json

_PREVIEW_SIDE = 1280
_WHOLE_PHOTO = Box(0, 0, MAX_PIXELS, MAX_PIXELS)  # a box is clipped to its photo


def page_routes(live: Live, in_a_worker: Callable[..., Awaitable[Any]]) -> APIRouter:
    routes = APIRouter(prefix="/page", include_in_schema=False)

    @routes.post("/preview")
    async def preview(image: UploadFile) -> Response:
        return Json(await in_a_worker(_preview, image.file))

    @routes.get("/columns")
    async def columns() -> Response:
        catalogue = live.now.catalogue
        return Json(leading_columns(catalogue.index.columns if catalogue else []))

    return routes


def _preview(file: IO[bytes]) -> dict[str, object]:
    """The photo as a query is decoded, and the size that a query's box is measured in.

    A browser cannot stand in: it lacks some formats, and ignores the orientation of others.
    """
    data = file.read()
    height, width = decoded_size(data, None)
    # Only with a box is a PNG read to its end, where its orientation may be.
    with in_flight.pixels.holding(height * width):
        height, width = decoded_size(data, _WHOLE_PHOTO)
    pixels = decode(data, framing_within(_PREVIEW_SIDE, height, width))
    return {"picture": data_url(as_jpeg(pixels), "jpeg"), "width": width, "height": height}
