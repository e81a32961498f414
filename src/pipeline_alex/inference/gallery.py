"""A gallery's embeddings, kept in the user's cache folder by model and content."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from pipeline_alex.console import log
from pipeline_alex.dataset.hashing import hash_files, is_settled
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest, digest_file
from pipeline_alex.inference.batch import NOTHING_READ
from pipeline_alex.inference.model import Floats, Model

_FORMAT = 2  # also raised when the decoder gives other pixels
_WAIT_SECONDS = 60  # for another process to finish a write
_TABLES = """
    PRAGMA page_size = 32768;
    CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT, content TEXT);
    CREATE TABLE IF NOT EXISTS embeddings (content TEXT PRIMARY KEY, vector BLOB);
"""


def gallery_embeddings(model: Model, paths: list[str]) -> tuple[list[str], Floats]:
    """The paths that can be read, and a row for each. Only what is new is embedded."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pipeline-alex"
    cache = home / f"{digest([_FORMAT, digest_file(model.path)])}.sqlite"
    if stamp(model.path) == model.stamp:  # or else that name is another model's
        try:
            home.mkdir(parents=True, exist_ok=True)
            return _through(cache, model, paths)
        except (OSError, sqlite3.Error) as error:
            log.warning(f"the embeddings cannot be kept in {cache} ({error})")
            if type(error) is sqlite3.DatabaseError:  # damaged, so the next run starts anew
                with suppress(OSError):
                    cache.unlink()
    return _through(":memory:", model, paths)


def _through(cache: Path | str, model: Model, paths: list[str]) -> tuple[list[str], Floats]:
    with closing(sqlite3.connect(cache, _WAIT_SECONDS)) as kept:
        kept.executescript(_TABLES)
        contents = _contents(kept, paths)
        known = "SELECT 1 FROM embeddings WHERE content = ?"
        with kept:
            kept.execute("BEGIN")  # one lock for all the look-ups
            new = [path for path in paths if not kept.execute(known, [contents[path]]).fetchone()]
        for path in new:
            del contents[path]
        embedded = 0
        for chunk in model.stream(new, model.embedder()):
            # By the bytes that were decoded: the file may have changed since it was hashed.
            contents.update(zip(chunk.paths, chunk.contents, strict=True))
            embedded += len(chunk.paths)
            rows = zip(chunk.contents, map(np.ndarray.tobytes, chunk.values), strict=True)
            with kept:
                kept.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)
        if not (paths := [path for path in paths if path in contents]):
            raise PipelineError(NOTHING_READ)
        if embedded:
            log.info(f"embedded {embedded:,} of the gallery's {len(paths):,} images")
        vectors = bytearray()
        kept.execute("BEGIN")
        for path in paths:
            query = "SELECT vector FROM embeddings WHERE content = ?"
            vectors += kept.execute(query, [contents[path]]).fetchone()[0]
    return paths, np.frombuffer(vectors, np.float32).reshape(len(paths), -1)


def _contents(kept: sqlite3.Connection, paths: list[str]) -> dict[str, str]:
    """Each file's hash. One whose stamp is as before is not read."""
    here, stamps = os.getcwd(), {path: stamp(path) for path in paths}

    def key(path: str) -> tuple[bytes, str]:
        return os.fsencode(os.path.join(here, path)), str(stamps[path])

    query = "SELECT content FROM files WHERE path = ? AND stamp = ?"
    with kept:
        kept.execute("BEGIN")
        rows = ((path, kept.execute(query, key(path)).fetchone()) for path in paths)
        contents = {path: row[0] for path, row in rows if row}
    due = {path: stamps[path] for path in paths if path not in contents}
    settled = [path for path in due if is_settled(due[path])]
    hashed = hash_files(Path(), due, None)
    lasting = [(*key(path), hashed[path].stored()) for path in settled if hashed[path].is_image]
    if lasting:
        with kept:
            kept.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", lasting)
    return contents | {path: content.stored() for path, content in hashed.items()}
