"""`search --draw`: a sheet of the query and what was found."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from pipeline_alex.errors import PipelineError
from pipeline_alex.files import replacing
from pipeline_alex.images.decode import Framing, load_pixels
from pipeline_alex.images.opening import BadImage

_TILE, _CAPTION, _COLUMNS, _MARGIN = 200, 36, 6, 4
_HEIGHT = _TILE + _CAPTION
_FIRST_TITLE = "query"
_TITLE_BOX = (0, _TILE, 64, _TILE + 15)  # where that lies on the sheet
_SAME_TITLE = 0.8  # correlation, which allows for JPEG and for another version of the font


def drawing_format(out: Path) -> str:
    kind = Image.registered_extensions().get(out.suffix.lower())
    if kind not in ("PNG", "JPEG"):
        raise PipelineError(f"--draw {out}: name a .png or .jpg file.")
    return kind


def draw_results(query: Path, found: list[tuple[str, str]], out: Path) -> None:
    """`found` holds each picture's path and title."""
    tiles = [(str(query), _FIRST_TITLE), *found]
    rows = -(-len(tiles) // _COLUMNS)
    sheet = Image.new("RGB", (_TILE * min(len(tiles), _COLUMNS), _HEIGHT * rows), "white")
    for number, (path, title) in enumerate(tiles):
        name = "/".join(Path(path).parts[-2:])
        tile = _captioned(f"{' '.join(title.split())}\n{name[-28:]}")
        with suppress(BadImage):  # gone since it was embedded: the caption stands alone
            pixels = load_pixels(path, Framing((tile.width, tile.width)))
            tile.paste(Image.fromarray(pixels), (0, _MARGIN))
        sheet.paste(tile, (number % _COLUMNS * _TILE + _MARGIN, number // _COLUMNS * _HEIGHT))
    with replacing(out) as partial:
        sheet.save(partial, drawing_format(out))


def is_drawing(path: Path) -> bool:
    """It is a whole number of tiles, and the first has the query's title."""
    with Image.open(path, formats=("PNG", "JPEG")) as sheet:
        if sheet.width % _TILE or sheet.width > _TILE * _COLUMNS or sheet.height % _HEIGHT:
            return False
        found = np.asarray(sheet.crop(_TITLE_BOX).convert("L")).ravel()
    blank = Image.new("L", (_TILE, _HEIGHT), "white")
    blank.paste(_captioned(_FIRST_TITLE), (_MARGIN, 0))
    expected = np.asarray(blank.crop(_TITLE_BOX)).ravel()
    return bool(found.std() and np.corrcoef(found, expected)[0, 1] > _SAME_TITLE)


def _captioned(caption: str) -> Image.Image:
    tile = Image.new("RGB", (_TILE - 2 * _MARGIN, _HEIGHT), "white")
    text = caption.encode(errors="replace").decode()
    ImageDraw.Draw(tile).text((0, _TILE), text, "black", font_size=12)
    return tile
