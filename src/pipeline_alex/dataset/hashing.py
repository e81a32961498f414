"""Hashes of files' bytes, remembered so that an unchanged file is not read twice."""

import os
import stat
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import xxhash

from pipeline_alex.console import Progress
from pipeline_alex.dataset.walk import NO_STAMP, Stamp
from pipeline_alex.files import read_json, write_json
from pipeline_alex.machine import usable_cores

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"avif", b"avis", b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1")
# A file written twice within one tick of the file system's clock keeps its stamp.
_SETTLE_NS = 2_000_000_000
_LARGE_FILE = 200_000
_CHUNK = 1 << 20
_DIGEST_LENGTH = 32


class Kind(Enum):
    """What a file turned out to be. The values are the stored form."""

    IMAGE = "i"
    OTHER = "x"
    MISSING = "missing"
    EMPTY = "empty"
    DENIED = "denied"


@dataclass(frozen=True, slots=True)
class Content:
    kind: Kind
    digest: str = ""  # of the bytes, where there were any to read

    @classmethod
    def from_stored(cls, stored: str) -> "Content":
        if len(stored) < _DIGEST_LENGTH:
            return cls(Kind(stored))
        return cls(Kind(stored[:-_DIGEST_LENGTH]), stored[-_DIGEST_LENGTH:])

    def stored(self) -> str:
        return self.kind.value + self.digest

    @property
    def is_image(self) -> bool:
        return self.kind is Kind.IMAGE


def is_settled(file_stamp: Stamp) -> bool:
    return time.time_ns() - file_stamp[2] > _SETTLE_NS


def starts_like_image(head: bytes) -> bool:
    return (
        head.startswith(_SIGNATURES)
        or (head[:2] == b"BM" and head[6:10] == bytes(4))
        or (head[:4] == b"RIFF" and head[8:12] == b"WEBP")
        or (head[4:8] == b"ftyp" and head[8:12] in _HEIF_BRANDS)
    )


def hash_file(path: str) -> Content:
    try:
        # Without O_NONBLOCK, a link to a pipe would hang the run.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except PermissionError:
        return Content(Kind.DENIED)
    except (OSError, ValueError):
        return Content(Kind.MISSING)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return Content(Kind.MISSING)
        head = os.read(descriptor, _CHUNK)
        hasher = xxhash.xxh3_128(head)
        while chunk := os.read(descriptor, _CHUNK):
            hasher.update(chunk)
    except OSError:
        return Content(Kind.DENIED)
    finally:
        os.close(descriptor)
    if not head:
        return Content(Kind.EMPTY)
    return Content(Kind.IMAGE if starts_like_image(head) else Kind.OTHER, hasher.hexdigest())


def hash_files(root: Path, stamps: Mapping[str, Stamp], cache: Path | None) -> dict[str, Content]:
    known: dict[str, str] = (read_json(cache) if cache else None) or {}
    keys = {name: "%d %d %d %d" % file_stamp for name, file_stamp in stamps.items()}  # noqa: UP031
    # Some file systems have no inodes, so the name is part of what is remembered.
    keys = {name: f"{key} {name}" for name, key in keys.items()}
    contents = {name: Content.from_stored(known[key]) for name, key in keys.items() if key in known}
    due = [name for name in stamps if name not in contents]
    settled = {name for name in due if stamps[name] != NO_STAMP and is_settled(stamps[name])}
    paths = (os.path.join(root, name) for name in due)
    # On small files, threads only fight over the interpreter.
    large = sum(stamps[name][0] for name in due) > _LARGE_FILE * len(due)
    with Progress("hash", len(due)) as progress, ThreadPoolExecutor(usable_cores()) as pool:
        hashed = pool.map(hash_file, paths) if large else map(hash_file, paths)
        for name, content in zip(due, hashed, strict=True):
            contents[name] = content
            progress.advance(1)
    if cache and settled:
        write_json(
            cache,
            {
                key: contents[name].stored()
                for name, key in keys.items()
                if key in known or (name in settled and contents[name].kind is not Kind.DENIED)
            },
        )
    return {name: contents[name] for name in stamps}
