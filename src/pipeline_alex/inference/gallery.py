"""Searching a gallery, whose embeddings are kept in the user's cache folder."""

import os
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from pipeline_alex.console import log
from pipeline_alex.data.decode import Framing, load_pixels
from pipeline_alex.data.hashing import hash_files
from pipeline_alex.data.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest, digest_file, replacing
from pipeline_alex.inference.answers import NOTHING_READ, embed_files
from pipeline_alex.inference.model import Floats, Model

_FORMAT = 1  # also raised when the decoder gives other pixels
_TILE, _CAPTION, _COLUMNS = 200, 36, 6


def gallery_embeddings(
    model: Model, places: list[Path], paths: list[str]
) -> tuple[list[str], Floats]:
    """Kept by each file's content, in a file named after the model, so models never mix."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pipeline-alex"
    folder = home / digest(sorted(str(place.resolve()) for place in places))
    kept = folder / f"{digest([_FORMAT, digest_file(model.path)])}.npz"
    stamps = {path: stamp(path) for path in paths}
    try:
        contents = hash_files(Path(), stamps, folder / "hashes.json")
    except OSError:
        contents = hash_files(Path(), stamps, None)
    keys, embeddings = [], model.embed([])
    with (
        suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        np.load(kept) as stored,
    ):
        keys, embeddings = stored["contents"].astype(str).tolist(), stored["embeddings"]
    rows = {content: row for row, content in enumerate(keys)}
    read, fresh = embed_files(model, [path for path in paths if contents[path] not in rows])
    rows |= {contents[path]: len(keys) + row for row, path in enumerate(read)}
    paths = [path for path in paths if contents[path] in rows]
    if not paths:
        raise PipelineError(NOTHING_READ)
    if (wanted := [contents[path] for path in paths]) != keys:
        embeddings = np.concatenate([embeddings, fresh])[[rows[content] for content in wanted]]
        log.info(f"embedded {len(read):,} of the gallery's {len(paths):,} images")
        try:
            with replacing(kept) as partial, partial.open("wb") as file:
                np.savez(file, contents=np.array(wanted, "S"), embeddings=embeddings)
        except OSError as error:
            log.warning(f"the embeddings cannot be kept in {folder} ({error.strerror})")
    return paths, embeddings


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
        tile.paste(Image.fromarray(load_pixels(path, Framing((_TILE - 8, _TILE - 8)))), (0, 4))
        name = "/".join(Path(path).parts[-2:]).encode(errors="replace").decode()
        ImageDraw.Draw(tile).text((0, _TILE), f"{title}\n{name[-28:]}", "black", font_size=12)
        sheet.paste(tile, (number % _COLUMNS * _TILE + 4, number // _COLUMNS * height))
    with replacing(out) as partial:
        sheet.save(partial, kind)
