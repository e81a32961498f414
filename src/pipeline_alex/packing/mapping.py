"""Memory-mapping batch files, within the limits on open files and maps."""

import math
import resource
from contextlib import suppress
from pathlib import Path

import numpy as np

from pipeline_alex.images.arrays import read_hickle
from pipeline_alex.images.decode import Pixels

_MOST_MAPS = 16_000  # Linux allows a process 65,530
_SPARE_FILES, _READERS = 128, 4  # each split has a reader, and one may be opened twice


class BatchFiles:
    """Files are mapped as they are asked for. Past the limit, each row is read on its own."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths, self._most_maps = paths, _allowed_maps(min(len(paths), _MOST_MAPS))
        self._maps: dict[int, Pixels] = {}
        self._unmapped: dict[int, tuple[int, tuple[int, ...]]] = {}  # offset, and a row's shape

    def row(self, number: int, row: int) -> Pixels:
        if number in self._unmapped:
            offset, shape = self._unmapped[number]
            size = math.prod(shape)
            offset += row * size
            return np.fromfile(self._paths[number], np.uint8, size, offset=offset).reshape(shape)
        if (batch := self._maps.get(number)) is None:
            batch = read_hickle(self._paths[number])
            if len(self._maps) >= self._most_maps and isinstance(batch.base, np.memmap):
                self._unmapped[number] = batch.base.offset, batch.shape[1:]
                return self.row(number, row)
            self._maps[number] = batch
        image: Pixels = batch[row]
        return image


def _allowed_maps(maps: int) -> int:
    """Each map holds its file open, and the usual soft limit is 1,024 files or fewer."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (wanted := _READERS * (maps + _SPARE_FILES)):
        with suppress(ValueError, OSError):
            raised = wanted if hard < 0 else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
            soft = raised
    return maps if soft < 0 else min(maps, soft // _READERS - _SPARE_FILES)
