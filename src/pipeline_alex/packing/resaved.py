"""Recognising a photo that comes back with other bytes, by the thumbnails that `pack` left."""

import io
import json
import zipfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline_alex.console import Progress
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.files import check_format, replacing
from pipeline_alex.images.decode import Framing
from pipeline_alex.images.opening import BadImage
from pipeline_alex.machine import usable_cores
from pipeline_alex.packing.detail import Detail
from pipeline_alex.packing.manifest import Finished, describe_contents, describe_unlabelled
from pipeline_alex.packing.originals import arrays_kept_open, entry_pixels
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.packing.packer import Packer
from pipeline_alex.packing.thumbnails import NUMBERS, Thumbnails, same_photos, thumbnails_of

THUMBNAILS = "thumbnails.npz"
_FORMAT = 1


@dataclass(frozen=True)
class _Stored:
    framing: Framing
    contents: list[str]
    thumbnails: Thumbnails

    @classmethod
    def read(cls, folder: Path) -> "_Stored | None":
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


def write_thumbnails(packer: Packer, finished: Finished, entries: list[Entry]) -> None:
    """Of the packed images, and of the excluded ones, which must stay out when saved again."""
    folder, framing = packer.folder, packer.framing
    stored, known = _Stored.read(folder), {}
    if stored and stored.framing == framing:
        known = dict(zip(stored.contents, stored.thumbnails, strict=True))
    data = Packed(folder, describe_contents(finished, "", framing))
    unlabelled = Split(folder / "unlabelled", describe_unlabelled(finished), framing.size)
    found = {}
    for split in (*data.splits, unlabelled):
        members = (e for batch, _ in finished if batch.split == split.name for e in batch.entries)
        for row, entry in enumerate(e for e in members if e.used or e.is_unlabelled):
            if entry.content not in known:
                known[entry.content] = thumbnails_of([split.image(row)])[0]
            found[entry.content] = known[entry.content]
    excluded = [entry for entry in entries if entry.status == "excluded" and entry.is_image]
    known |= _decoded(packer.images, [e for e in excluded if e.content not in known], framing)
    found |= {entry.content: known[entry.content] for entry in excluded if entry.content in known}
    _Stored(framing, list(found), _stacked(found)).write(folder)


def find_originals(
    folder: Path, root: Path, new: list[Entry], known: list[Entry]
) -> dict[str, str]:
    """For the content of each new file that holds an earlier photo, that photo's content."""
    if (stored := _Stored.read(folder)) is None:
        return {}
    thumbnails = _decoded(root, new, stored.framing)
    contents, originals = list(thumbnails), {}
    entries = list({entry.content: entry for entry in (*known, *new)}.values())
    rows = {entry.content: row for row, entry in enumerate(entries)}
    detail = Detail(root, entries, stored.framing)
    with arrays_kept_open():
        for query, row in same_photos(_stacked(thumbnails), stored.thumbnails):
            content, earlier = contents[query], stored.contents[row]
            if content in originals:
                continue
            # Where the earlier file is still there, the two files decide.
            if earlier not in rows or detail.agrees((rows[content], rows[earlier])):
                originals[content] = earlier
    return originals


def _decoded(root: Path, entries: list[Entry], framing: Framing) -> dict[str, Thumbnails]:
    """By content, without those that cannot be decoded."""

    def thumbnail(entry: Entry) -> Thumbnails | None:
        try:
            pixels = np.ascontiguousarray(entry_pixels(root, entry, framing))
        except BadImage:
            return None
        return thumbnails_of([pixels])[0]

    found = {}
    with (
        Progress("thumbnails", len(entries)) as progress,
        ThreadPoolExecutor(usable_cores()) as pool,
        arrays_kept_open(),
    ):
        for entry, row in zip(entries, pool.map(thumbnail, entries), strict=True):
            progress.advance(1)
            if row is not None:
                found[entry.content] = row
    return found


def _stacked(thumbnails: Mapping[str, Thumbnails]) -> Thumbnails:
    return np.array(list(thumbnails.values()), np.uint8).reshape(-1, NUMBERS)
