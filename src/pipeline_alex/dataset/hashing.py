"""Hashes of files' bytes, remembered so that an unchanged file is not read twice."""

import errno
import os
import stat
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import xxhash

from pipeline_alex.console import Progress
from pipeline_alex.dataset.walk import NO_STAMP, Stamp
from pipeline_alex.files import read_json, write_json
from pipeline_alex.images.formats import image_format
from pipeline_alex.machine import usable_cores

# A file written twice within one tick of the file system's clock keeps its stamp.
_SETTLE_NS = 2_000_000_000
_LARGE_FILE = 200_000
_CHUNK = 1 << 20
_DIGEST_LENGTH = 32
_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENXIO)
# Ends the key of a file that is no image. Raise it when more formats are read.
_FORMATS_KNOWN = "\x002"


class FileKind(Enum):
    """What a file turned out to be. The values are the stored form."""

    IMAGE = "i"
    OTHER = "x"
    MISSING = "missing"
    EMPTY = "empty"
    DENIED = "denied"


@dataclass(frozen=True, slots=True)
class Content:
    kind: FileKind
    digest: str = ""  # of the bytes, where there were any to read

    @classmethod
    def from_stored(cls, stored: str) -> "Content":
        if len(stored) < _DIGEST_LENGTH:
            return cls(FileKind(stored))
        return cls(FileKind(stored[:-_DIGEST_LENGTH]), stored[-_DIGEST_LENGTH:])

    def stored(self) -> str:
        return self.kind.value + self.digest

    @property
    def is_image(self) -> bool:
        return self.kind is FileKind.IMAGE


def is_settled(file_stamp: Stamp) -> bool:
    """Whether the file is old enough for its stamp to show any further change."""
    return time.time_ns() - file_stamp[2] > _SETTLE_NS


def hash_bytes(data: bytes) -> Content:
    """What `hash_file` gives for an image file with these bytes."""
    return Content(FileKind.IMAGE, xxhash.xxh3_128_hexdigest(data))


def hash_file(path: str) -> Content:
    try:
        # Without O_NONBLOCK, a link to a pipe would hang the run.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        # Any other failure may pass, and DENIED is never remembered.
        return Content(FileKind.MISSING if error.errno in _NO_SUCH_FILE else FileKind.DENIED)
    except ValueError:
        return Content(FileKind.MISSING)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            return Content(FileKind.MISSING)
        head = os.read(descriptor, _CHUNK)
        hasher = xxhash.xxh3_128(head)
        while chunk := os.read(descriptor, _CHUNK):
            hasher.update(chunk)
    except OSError:
        return Content(FileKind.DENIED)
    finally:
        os.close(descriptor)
    if not head:
        return Content(FileKind.EMPTY)
    kind = FileKind.IMAGE if image_format(head, status.st_size) else FileKind.OTHER
    return Content(kind, hasher.hexdigest())


def hash_files(root: Path, stamps: Mapping[str, Stamp], cache: Path | None) -> dict[str, Content]:
    known: dict[str, str] = (read_json(cache) if cache else None) or {}
    contents: dict[str, Content] = {}
    kept: dict[str, str] = {}
    # `kept` is the next cache: the known hashes that still apply, and the new ones.
    for name, file_stamp in stamps.items() if known else ():
        key = _key(name, file_stamp)
        if not known.get(key, "").startswith(FileKind.IMAGE.value):
            key += _FORMATS_KNOWN
        if key in known:
            kept[key] = known.pop(key)
            contents[name] = Content.from_stored(kept[key])
    due, remembered = [name for name in stamps if name not in contents], len(kept)
    settled = [stamps[name] != NO_STAMP and is_settled(stamps[name]) for name in due]
    for name, content, is_cacheable in zip(due, _hashed(root, due, stamps), settled, strict=True):
        if not content.digest and stamps[name][0] > 0 and not os.path.isdir(root / name):
            content = Content(FileKind.DENIED)  # it had bytes a moment ago, and may have them again
        contents[name] = content
        if cache and is_cacheable and content.kind is not FileKind.DENIED:
            key = _key(name, stamps[name]) + ("" if content.is_image else _FORMATS_KNOWN)
            kept[key] = content.stored()
    if cache and len(kept) > remembered:
        write_json(cache, kept)
    return {name: contents[name] for name in stamps}


def forget_hash(cache: Path, name: str) -> None:
    """For a file whose bytes proved to be others, since not every file system's stamps tell."""
    if known := read_json(cache):
        write_json(cache, {key: value for key, value in known.items() if _name_in(key) != name})


def _key(name: str, file_stamp: Stamp) -> str:
    # Some file systems have no inodes, so the name is part of what is remembered.
    return "%d %d %d %d %s" % (*file_stamp, name)  # noqa: UP031


def _name_in(key: str) -> str:
    return key.split(" ", 4)[4]


def _hashed(root: Path, names: list[str], stamps: Mapping[str, Stamp]) -> Iterator[Content]:
    paths = (os.path.join(root, name) for name in names)
    # On small files, threads only fight over the interpreter.
    large = sum(stamps[name][0] for name in names) > _LARGE_FILE * len(names)
    with Progress("hash", len(names)) as progress, ThreadPoolExecutor(usable_cores()) as pool:
        for content in pool.map(hash_file, paths) if large else map(hash_file, paths):
            progress.advance(1)
            yield content
