"""Recognising a known photo after it was resized or compressed again, by its thumbnail."""

import io
import json
import zipfile
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline_alex.console import Progress
from pipeline_alex.dataset.entry import UNLABELLED, Entry
from pipeline_alex.dataset.pins import Pin, PinnedPhoto
from pipeline_alex.files import check_format, replacing
from pipeline_alex.images.decode import Framing
from pipeline_alex.images.opening import BadImage
from pipeline_alex.machine import usable_cores
from pipeline_alex.packing.detail import DetailComparer
from pipeline_alex.packing.manifest import Finished, describe_contents, describe_unlabelled
from pipeline_alex.packing.originals import arrays_kept_open, entry_pixels
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.packing.packer import Packer
from pipeline_alex.packing.thumbnails import (
    DIMENSIONS,
    Thumbnails,
    queries_of,
    same_photos,
    thumbnails_of,
)

THUMBNAILS = "thumbnails.npz"
_FORMAT = 1
_PIN_FRAMING = Framing((48, 48), "stretch")  # whatever the project packs at, now or later


@dataclass(frozen=True)
class _ThumbnailIndex:
    framing: Framing
    contents: list[str]
    thumbnails: Thumbnails

    @classmethod
    def of(cls, framing: Framing, by_content: Mapping[str, Thumbnails]) -> "_ThumbnailIndex":
        rows = np.array(list(by_content.values()), np.uint8).reshape(-1, DIMENSIONS)
        return cls(framing, list(by_content), rows)

    @classmethod
    def read(cls, folder: Path) -> "_ThumbnailIndex | None":
        try:
            with np.load(folder / THUMBNAILS) as file:
                about, thumbnails = json.loads(file["about"].tobytes()), file["thumbnails"]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None
        check_format(folder / THUMBNAILS, about["format"], _FORMAT)
        size, resize, background = about["framing"]
        return cls(Framing(tuple(size), resize, tuple(background)), about["contents"], thumbnails)

    def write(self, folder: Path) -> None:
        framing = self.framing.size, self.framing.resize, self.framing.background
        about = json.dumps({"format": _FORMAT, "framing": framing, "contents": self.contents})
        buffer = io.BytesIO()
        np.savez(buffer, about=np.frombuffer(about.encode(), np.uint8), thumbnails=self.thumbnails)
        with replacing(folder / THUMBNAILS) as partial:
            partial.write_bytes(buffer.getbuffer())


def write_thumbnails(packer: Packer, finished: Finished) -> None:
    """Store a thumbnail of every packed image."""
    folder, framing = packer.folder, packer.framing
    stored, known = _ThumbnailIndex.read(folder), {}
    if stored and stored.framing == framing:
        known = dict(zip(stored.contents, stored.thumbnails, strict=True))
    data = Packed(folder, describe_contents(finished, "", framing))
    unlabelled = Split(folder / UNLABELLED, describe_unlabelled(finished), framing.size)
    found = {}
    for split in (*data.splits, unlabelled):
        members = (e for batch, _ in finished if batch.split == split.name for e in batch.entries)
        for row, entry in enumerate(e for e in members if e.used or e.is_unlabelled):
            if entry.content not in known:
                known[entry.content] = thumbnails_of([split.image(row)], framing)[0]
            found[entry.content] = known[entry.content]
    _ThumbnailIndex.of(framing, found).write(folder)


def with_thumbnails(pins: list[Pin], root: Path, entries: list[Entry]) -> list[Pin]:
    """Each pin keeps its photos' thumbnails, since no batch holds an excluded photo."""
    known = _pinned_thumbnails(pins)
    lacking = {found.photo for pin in pins for found in pin.photos.values()} - known.keys()
    files = {entry.photo: entry for entry in entries if entry.is_image and entry.photo in lacking}
    decoded = _decoded(root, list(files.values()), _PIN_FRAMING)
    known |= {photo: decoded[e.content][0] for photo, e in files.items() if e.content in decoded}

    def completed(found: PinnedPhoto) -> PinnedPhoto:
        if found.thumbnail or found.photo not in known:
            return found
        return found.replace(thumbnail=b64encode(known[found.photo].tobytes()).decode())

    return [
        pin.replace(photos={path: completed(found) for path, found in pin.photos.items()})
        for pin in pins
    ]


def find_originals(
    folder: Path, pins: Sequence[Pin], root: Path, new: list[Entry], known: list[Entry]
) -> dict[str, str]:
    """For the content of each new file that holds an earlier photo, that photo's content."""
    entries = list({entry.content: entry for entry in (*known, *new)}.values())
    rows = {entry.content: row for row, entry in enumerate(entries)}
    originals: dict[str, str] = {}
    packed = _ThumbnailIndex.read(folder)
    pinned = _ThumbnailIndex.of(_PIN_FRAMING, _pinned_thumbnails(pins))

    def look_up(stored: _ThumbnailIndex | None, images: list[Entry]) -> None:
        if not (stored and stored.contents):
            return
        queries = _decoded(root, [e for e in images if e.content not in originals], stored.framing)
        contents, detail = list(queries), DetailComparer(root, entries, stored.framing)
        with arrays_kept_open():
            for query, row in same_photos(np.array([*queries.values()]), stored.thumbnails):
                content, earlier = contents[query], stored.contents[row]
                if content in originals:
                    continue
                # Where the earlier file is still there, the two files decide.
                if earlier not in rows or detail.agrees((rows[content], rows[earlier])):
                    originals[content] = earlier

    look_up(packed, new)
    look_up(pinned, new)
    # The shop may have imported a filed photo before any run has seen the copy.
    copies = [entry for entry in new if entry.filed and entry.content not in originals]
    taken = {entry.content for entry in copies}
    if copies and (
        shops := [entry for entry in new if not entry.filed and entry.content not in taken]
    ):
        thumbnails = {c: found[0] for c, found in _decoded(root, copies, _PIN_FRAMING).items()}
        look_up(_ThumbnailIndex.of(_PIN_FRAMING, thumbnails), shops)
    return originals


def _pinned_thumbnails(pins: Sequence[Pin]) -> dict[str, Thumbnails]:
    photos = (found for pin in pins for found in pin.photos.values() if found.thumbnail)
    return {found.photo: np.frombuffer(b64decode(found.thumbnail), np.uint8) for found in photos}


def _decoded(root: Path, entries: list[Entry], framing: Framing) -> dict[str, Thumbnails]:
    """Each entry's `queries_of`, by content. Those that cannot be decoded are left out."""

    def query(entry: Entry) -> Thumbnails | None:
        try:
            return queries_of([entry_pixels(root, entry, framing)], framing)[0]
        except BadImage:
            return None

    found = {}
    with (
        Progress("thumbnails", len(entries)) as progress,
        ThreadPoolExecutor(usable_cores()) as pool,
        arrays_kept_open(),
    ):
        for entry, row in zip(entries, pool.map(query, entries), strict=True):
            progress.advance(1)
            if row is not None:
                found[entry.content] = row
    return found
