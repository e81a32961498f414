"""A gallery's embeddings, kept in the user's cache folder."""

import os
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from pipeline_alex.console import log
from pipeline_alex.dataset.hashing import hash_files
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest, digest_file, replacing
from pipeline_alex.inference.batch import NOTHING_READ, embed_files
from pipeline_alex.inference.model import Floats, Model

_FORMAT = 1  # also raised when the decoder gives other pixels


def gallery_embeddings(
    model: Model, places: list[Path], paths: list[str]
) -> tuple[list[str], Floats]:
    """Kept by each file's content, in a file named after the model, so models never mix."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pipeline-alex"
    folder = home / digest(sorted(str(place.resolve()) for place in places))
    kept = folder / f"{digest([_FORMAT, digest_file(model.path)])}.npz"
    stamps = {path: stamp(path) for path in paths}
    try:
        hashed = hash_files(Path(), stamps, folder / "hashes.json")
    except OSError:
        hashed = hash_files(Path(), stamps, None)
    contents = {path: content.stored() for path, content in hashed.items()}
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
