"""Embeddings kept in the user's cache folder: a database for each model, and a row per content."""

import os
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from pipeline_alex.console import log
from pipeline_alex.dataset.hashing import hash_files, is_settled
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import cache_folder, digest
from pipeline_alex.inference.batch import NOTHING_READ
from pipeline_alex.inference.model import Floats, Forward, Model, Reader

_FORMAT = 2  # also raised when the decoder gives other pixels
_WAIT_SECONDS = 60  # for another process to finish a write
_TABLES = """
    PRAGMA page_size = 32768;
    CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT, content TEXT);
    CREATE TABLE IF NOT EXISTS embeddings (content TEXT PRIMARY KEY, vector BLOB);
"""
Result = TypeVar("Result")


def gallery_embeddings(model: Model, paths: list[str]) -> tuple[list[str], Floats]:
    """The files that can be read, and a row for each. Only what is new is embedded."""
    return with_store(model, lambda store: store.embeddings(store.contents(paths), "gallery"))


def with_store(model: Model, work: Callable[["Store"], Result]) -> Result:
    """A cache that cannot be used costs only time."""
    if model.digest:
        path = cache_folder() / f"{digest([_FORMAT, model.digest])}.sqlite"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(Store(path, model)) as store:
                return work(store)
        except (OSError, sqlite3.Error) as error:
            log.warning(f"the embeddings cannot be kept in {path} ({error})")
            if type(error) is sqlite3.DatabaseError:  # damaged, so the next run starts anew
                with suppress(OSError):
                    path.unlink()
    with closing(Store(":memory:", model)) as store:
        return work(store)


class Store:
    def __init__(self, path: Path | str, model: Model) -> None:
        self._kept, self._model = sqlite3.connect(path, _WAIT_SECONDS), model
        self._kept.executescript(_TABLES)

    def close(self) -> None:
        self._kept.close()

    def embeddings(
        self,
        contents: Mapping[str, str],
        owner: str,
        read: Reader | None = None,
        embedder: Forward | None = None,
    ) -> tuple[list[str], Floats]:
        """Of the names in `contents` that can be read, in its order."""
        kept, model, embedded = self._kept, self._model, 0
        known = "SELECT 1 FROM embeddings WHERE content = ?"
        with kept:
            kept.execute("BEGIN")  # one lock for all the look-ups
            found = {n: c for n, c in contents.items() if kept.execute(known, [c]).fetchone()}
        new = [name for name in contents if name not in found]
        for chunk in model.stream(new, embedder or model.embedder(), read) if new else ():
            # By the bytes that were decoded: the file may have changed since it was hashed.
            found.update(zip(chunk.paths, chunk.contents, strict=True))
            embedded += len(chunk.paths)
            rows = zip(chunk.contents, map(np.ndarray.tobytes, chunk.values), strict=True)
            with kept:
                kept.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)
        if not (names := [name for name in contents if name in found]):
            raise PipelineError(NOTHING_READ)
        if embedded:
            log.info(f"embedded {embedded:,} of the {owner}'s {len(names):,} images")
        vectors, query = bytearray(), "SELECT vector FROM embeddings WHERE content = ?"
        with kept:
            kept.execute("BEGIN")
            for name in names:
                vectors += kept.execute(query, [found[name]]).fetchone()[0]
        return names, np.frombuffer(vectors, np.float32).reshape(len(names), -1)

    def contents(self, paths: list[str]) -> dict[str, str]:
        """Each file's hash. One whose stamp is as before is not read."""
        kept, here, stamps = self._kept, os.getcwd(), {path: stamp(path) for path in paths}

        def key(path: str) -> tuple[bytes, str]:
            return os.fsencode(os.path.join(here, path)), str(stamps[path])

        query = "SELECT content FROM files WHERE path = ? AND stamp = ?"
        with kept:
            kept.execute("BEGIN")
            rows = ((path, kept.execute(query, key(path)).fetchone()) for path in paths)
            known = {path: row[0] for path, row in rows if row}
        due = {path: stamps[path] for path in paths if path not in known}
        settled = [path for path in due if is_settled(due[path])]
        hashed = hash_files(Path(), due, None)
        if lasting := [(*key(p), hashed[p].stored()) for p in settled if hashed[p].is_image]:
            with kept:
                kept.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", lasting)
        return {path: known.get(path) or hashed[path].stored() for path in paths}
