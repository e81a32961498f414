"""MNIST-style IDX files, gzipped or not."""

import re

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.parsed import ParsedLayout
from pipeline_alex.dataset.layouts.path_info import split_named
from pipeline_alex.dataset.walk import Listing
from pipeline_alex.errors import PipelineError

IDX_IMAGES = re.compile(r"([^/]*)images[-.]idx[34][-.]ubyte(\.gz)?")


def read_idx_files(listing: Listing) -> ParsedLayout | None:
    found: dict[str, str] = {}
    for name in listing.files:
        if "ubyte" in name and (parts := IDX_IMAGES.fullmatch(name)):
            found.setdefault(parts[1], name)  # an unpacked file sorts before its .gz
    if not found:
        return None
    from pipeline_alex.images.arrays import read_idx, read_images

    parsed = ParsedLayout([], "IDX files")
    for prefix, name in found.items():
        wanted = re.compile(re.escape(prefix) + r"labels[-.]idx1[-.]ubyte(\.gz)?")
        labels_name = next(filter(wanted.fullmatch, listing.files), None)
        if labels_name is None:
            raise PipelineError(
                f"{listing.root / name} has no labels. Put {prefix}labels-idx1-ubyte beside it."
            )
        labels = read_idx(listing.root / labels_name).ravel().tolist()
        if (count := len(read_images(listing.root / name))) != len(labels):
            raise PipelineError(
                f"{listing.root / name} has {count} images, but {labels_name} has "
                f"{len(labels)} labels. Download both again."
            )
        words = re.split(r"[-_.]", prefix.replace("t10k", "test"))
        split = next(filter(None, map(split_named, words)), "")
        parsed.entries += [Entry(name, str(n), split, row=row) for row, n in enumerate(labels)]
        parsed.read.append(labels_name)
    return parsed
