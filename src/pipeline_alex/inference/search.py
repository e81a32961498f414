"""Searching a gallery for the images nearest to one."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from pipeline_alex.errors import PipelineError
from pipeline_alex.files import replacing
from pipeline_alex.images.decode import Framing, load_pixels
from pipeline_alex.images.opening import BadImage
from pipeline_alex.inference.batch import find_images
from pipeline_alex.inference.gallery import gallery_embeddings
from pipeline_alex.inference.model import Floats, Model

_TILE, _CAPTION, _COLUMNS = 200, 36, 6


@dataclass(frozen=True)
class Found:
    nearest: list[tuple[str, float]]  # paths and cosines, best first
    remark: str | None


def search(
    model: Model, query: Path, places: list[Path], top: int, draw: Path | None = None
) -> Found:
    wanted = model.embed(query)[0]
    find_images([query], draw)
    paths, embeddings = gallery_embeddings(model, find_images(places, draw))
    rows, cosines = nearest(embeddings, wanted, top + 1)  # one more, in case the query is there
    found = [(paths[row], cosine) for row, cosine in zip(rows, cosines.tolist(), strict=True)]
    best = next((cosine for path, cosine in found if not query.samefile(path)), -1.0)
    least, remark = model.answers.same_item_cosine, None
    if least is not None and best < least:
        remark = f"No other image is close enough to be the same product, which takes {least:.2f}."
    if draw:
        draw_results(query, found[:top], draw)
    return Found(found[:top], remark)


def nearest(embeddings: Floats, query: Floats, count: int) -> tuple[NDArray[np.intp], Floats]:
    cosines = embeddings @ query
    count = min(count, len(cosines))
    rows = np.argpartition(cosines, -count)[-count:]
    rows = rows[np.lexsort((rows, -cosines[rows]))]
    return rows, cosines[rows]


def draw_results(query: Path, found: list[tuple[str, float]], out: Path) -> None:
    kind = Image.registered_extensions().get(out.suffix.lower())
    if kind not in ("PNG", "JPEG"):
        raise PipelineError(f"--draw {out}: name a .png or .jpg file.")
    tiles = [(str(query), "query"), *((path, f"{cosine:.3f}") for path, cosine in found)]
    rows, height = -(-len(tiles) // _COLUMNS), _TILE + _CAPTION
    sheet = Image.new("RGB", (_TILE * min(len(tiles), _COLUMNS), height * rows), "white")
    for number, (path, title) in enumerate(tiles):
        tile = Image.new("RGB", (_TILE - 8, height), "white")
        with suppress(BadImage):  # gone since it was embedded: the caption stands alone
            tile.paste(Image.fromarray(load_pixels(path, Framing((_TILE - 8,) * 2))), (0, 4))
        name = "/".join(Path(path).parts[-2:]).encode(errors="replace").decode()
        ImageDraw.Draw(tile).text((0, _TILE), f"{title}\n{name[-28:]}", "black", font_size=12)
        sheet.paste(tile, (number % _COLUMNS * _TILE + 4, number // _COLUMNS * height))
    with replacing(out) as partial:
        sheet.save(partial, kind)
