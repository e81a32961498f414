"""The cache of features on disk, which all of a user's projects and experiments share.

A key is a hash of all that settles a kind of features, so nothing in it is ever stale. Under a key
there is a row for each image, found by a hash of its content. Files never change, so any number of
processes may share the folder. It is only a cache: whatever fails here costs time and nothing else.
"""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from pipeline_alex.console import log
from pipeline_alex.files import cache_folder, digest, digest_file, write_array
from pipeline_alex.machine import library_versions

MAX_BYTES = 50 * 10**9  # and never more than half of the disk's room
_SHARE_KEPT = 0.75  # of the limit, by an eviction
_ABANDONED_SECONDS = 3600
_UNREADABLE = (OSError, ValueError, EOFError, IndexError)


def image_key(pixels: NDArray[np.uint8]) -> int:
    return xxhash.xxh3_64_intdigest(pixels.tobytes())


def text_key(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode())


@cache
def code_version() -> str:
    """A hash of the libraries' versions, and of the code from image files to a fitted model."""
    package = Path(__file__).parents[1]
    folders = ("images", "linear", "matching", "metrics", "models", "probe", "tasks")
    files = sorted(file for folder in folders for file in (package / folder).rglob("*.py"))
    return digest([list(map(digest_file, files)), library_versions()])


class FeatureStore:
    def __init__(self) -> None:
        self.folder = cache_folder() / "features"
        self._places: dict[str, dict[int, tuple[Path, int]]] = {}
        self._has_failed = False

    def read(
        self, key: str, images: Sequence[int]
    ) -> tuple[NDArray[np.bool_], NDArray[Any] | None]:
        """Which images are stored, and if any is, a row for each image. The others are blank."""
        places, wanted = self._places_of(key), defaultdict(list)
        for number, image in enumerate(images):
            if place := places.get(image):
                wanted[place[0]].append((number, place[1]))
        is_stored, rows = np.zeros(len(images), bool), None
        for path, pairs in wanted.items():
            here, there = np.array(pairs).T
            with suppress(*_UNREADABLE):
                stored = np.load(path, mmap_mode="r")["rows"][0]
                if rows is None:
                    rows = np.zeros((len(images), *stored.shape[1:]), stored.dtype)
                rows[here], is_stored[here] = stored[there], True
                os.utime(path)
        return is_stored, rows

    def add(self, key: str, images: Sequence[int], rows: NDArray[Any]) -> None:
        # One record of two arrays, so that the images are read without the rows.
        record = np.empty(1, [("images", "u8", (len(images),)), ("rows", rows.dtype, rows.shape)])
        record["images"], record["rows"] = np.array(images, "u8"), rows
        path = self.folder / f"{key}-{digest(list(images))}.npy"
        if self.write(path, lambda: write_array(path, record)):
            self._places_of(key).update((image, (path, n)) for n, image in enumerate(images))

    def write(self, path: Path, writer: Callable[[], None]) -> bool:
        """Have a file of this folder written, unless this process has filled the cache."""
        try:
            if self._room <= 0:
                return False
            writer()
            self._room -= path.stat().st_size
        except OSError as error:
            if not self._has_failed:
                log.warning(
                    f"features cannot be cached in {self.folder} ({error.strerror}), so images "
                    "will be encoded again. Set XDG_CACHE_HOME to a folder with room."
                )
            self._has_failed = True
            return False
        return True

    @cached_property
    def _room(self) -> int:
        """Bytes left, once the files that have gone unused for longest are dropped."""
        self.folder.mkdir(parents=True, exist_ok=True)
        files = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):  # another process's file in the making
                files.append((path.stat(), path))
        held = sum(stat.st_size for stat, _ in files)
        limit = min(MAX_BYTES, (held + shutil.disk_usage(self.folder).free) // 2)
        for stat, path in sorted(files, key=lambda file: file[0].st_mtime):
            is_abandoned = path.name[0] == "." and time.time() - stat.st_mtime > _ABANDONED_SECONDS
            if held > limit * _SHARE_KEPT or is_abandoned:
                path.unlink(missing_ok=True)
                held -= stat.st_size
        return limit - held

    def _places_of(self, key: str) -> dict[int, tuple[Path, int]]:
        if key not in self._places:
            places = self._places[key] = {}
            for path in sorted(self.folder.glob(f"{key}-*.npy")):
                with suppress(*_UNREADABLE):
                    images = np.load(path, mmap_mode="r")["images"][0].tolist()
                    places.update((image, (path, n)) for n, image in enumerate(images))
        return self._places[key]
