"""Rows of features on disk, by view and image. Files never change, so jobs can share the folder."""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from pipeline_alex.files import digest, write_array

_LEAST_BYTES, _SHARE_OF_DISK = 8 << 30, 0.25
_ABANDONED_SECONDS = 3600
_UNREADABLE = (OSError, ValueError, EOFError, IndexError)


def image_key(pixels: NDArray[np.uint8]) -> int:
    return xxhash.xxh3_64_intdigest(pixels.tobytes())


class FeatureStore:
    def __init__(self, folder: Path) -> None:
        self.folder, self._room = folder, _LEAST_BYTES
        self._places: dict[str, dict[int, tuple[Path, int]]] = {}

    def evict(self) -> None:
        """Make room by dropping what has gone unused for longest."""
        self.folder.mkdir(parents=True, exist_ok=True)
        files = []
        for path in self.folder.glob("*"):
            with suppress(FileNotFoundError):  # another job's file in the making
                files.append((path.stat(), path))
        held = sum(stat.st_size for stat, _ in files)
        free = shutil.disk_usage(self.folder.parent).free
        limit = max(_LEAST_BYTES, int((held + free) * _SHARE_OF_DISK))
        for stat, path in sorted(files, key=lambda file: file[0].st_mtime):
            abandoned = path.name[0] == "." and time.time() - stat.st_mtime > _ABANDONED_SECONDS
            if held > limit * 3 // 4 or abandoned:
                path.unlink(missing_ok=True)
                held -= stat.st_size
        self._room = limit - held

    def fill(self, view: str, images: Sequence[int], rows: NDArray[Any]) -> NDArray[np.bool_]:
        """Copy what is stored into `rows`, and say which of them that was."""
        places, wanted = self._places_of(view), defaultdict(list)
        for number, image in enumerate(images):
            if place := places.get(image):
                wanted[place[0]].append((number, place[1]))
        filled = np.zeros(len(images), bool)
        for path, pairs in wanted.items():
            here, there = np.array(pairs).T
            with suppress(*_UNREADABLE):
                rows[here] = np.load(path, mmap_mode="r")["rows"][0, there]
                filled[here] = True
                os.utime(path)
        return filled

    def add(self, view: str, images: Sequence[int], rows: NDArray[Any]) -> None:
        if rows.nbytes > self._room:
            return
        # One record of two arrays, so that the images are read without the rows.
        record = np.empty(1, [("images", "u8", (len(images),)), ("rows", rows.dtype, rows.shape)])
        record["images"], record["rows"] = np.array(images, "u8"), rows
        path = self.folder / f"{view}-{digest(list(images))}.npy"
        with suppress(OSError):  # a cache is no reason to stop
            write_array(path, record)
            self._room -= rows.nbytes
            self._places_of(view).update((image, (path, n)) for n, image in enumerate(images))

    def _places_of(self, view: str) -> dict[int, tuple[Path, int]]:
        if view not in self._places:
            places = self._places[view] = {}
            for path in sorted(self.folder.glob(f"{view}-*.npy")):
                with suppress(*_UNREADABLE):
                    images = np.load(path, mmap_mode="r")["images"][0].tolist()
                    places.update((image, (path, n)) for n, image in enumerate(images))
        return self._places[view]
