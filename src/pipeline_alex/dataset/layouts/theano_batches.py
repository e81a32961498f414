"""Batch folders from the Theano-era scripts, plain or A/B, with their label arrays."""

import os
import re

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.parsed import ParsedLayout
from pipeline_alex.dataset.layouts.path_info import split_named
from pipeline_alex.dataset.walk import Listing
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import counted


def read_theano_batches(listing: Listing) -> ParsedLayout | None:
    folders: dict[str, list[str]] = {}
    for name in listing.files:
        if name.endswith(".hkl"):
            folders.setdefault(os.path.dirname(name), []).append(name)
    if not folders:
        return None
    parsed = ParsedLayout([], "hickle batches")
    for folder, names in folders.items():
        words = re.split(r"[/_]", folder)  # train_hkl_b256_b_128 is a usual name
        split = next(filter(None, map(split_named, words)), "")
        if split and split in (entry.split for entry in parsed.entries):
            raise PipelineError(
                f"{listing.root} has two folders of {split} batches, one of them {folder}. "
                "Move one away."
            )
        _read_folder(listing, split, names, parsed)
    if means := [name for name in listing.files if os.path.basename(name) == "img_mean.npy"]:
        parsed.read += means
        parsed.notes.append(f"{means[0]} is not copied: the mean is that of the training split.")
    return parsed


def _read_folder(listing: Listing, split: str, names: list[str], parsed: ParsedLayout) -> None:
    from pipeline_alex.images.arrays import read_images

    paired = all(name.endswith(("A.hkl", "B.hkl")) for name in names)
    counts = {name: len(read_images(listing.root / name)) for name in names}
    batches = [[name] for name in names]
    if paired:
        batches = [[f"{stem}A.hkl", f"{stem}B.hkl"] for stem in sorted({n[:-5] for n in names})]
        for a, b in batches:
            if counts.get(a) != counts.get(b):
                raise PipelineError(
                    f"{listing.root / a} and {b} must both exist and hold equally many images. "
                    "Restore the pair or move it away."
                )
    sizes = [counts[batch[0]] for batch in batches]
    labels = _labels(listing, split, sizes, parsed)
    if labels is None and not paired:
        raise PipelineError(
            f"{listing.root / names[0]} has no labels. "
            f"Put {split + '_' if split else ''}labels.npy in {listing.root}."
        )
    first = 0
    for batch, size in zip(batches, sizes, strict=True):
        for row in range(size):
            label = labels[first + row] if labels else f"{batch[0][:-5]}#{row}"
            parsed.entries += [
                Entry(name, label, split, role=name[-5] if paired else "", row=row)
                for name in batch
            ]
        first += size


def _labels(
    listing: Listing, split: str, sizes: list[int], parsed: ParsedLayout
) -> list[str] | None:
    import numpy as np

    names = [
        name
        for name in listing.files
        if (base := os.path.basename(name)).endswith("labels.npy")
        and split_named(base.removesuffix("labels.npy")) == split
    ]
    if not names:
        return None
    path = listing.root / names[0]
    try:
        labels = np.load(path, allow_pickle=False).ravel()
    except (ValueError, OSError, EOFError) as error:
        raise PipelineError(
            f"{path} is not a plain array ({error}). Save it again with numpy.save, as integers."
        ) from error
    extra = len(labels) - sum(sizes)
    if not 0 <= extra < max(sizes):
        raise PipelineError(
            f"{path} has {len(labels)} labels for {sum(sizes)} images, so they cannot be lined "
            "up. Restore the missing batch or the right label array."
        )
    if extra:
        parsed.notes.append(
            f"{names[0]} ends with {counted(extra, 'label')} of a dropped last batch, left unused."
        )
    parsed.read.append(names[0])
    if labels.dtype.kind == "f" and not (labels % 1).any():
        labels = labels.astype(int)
    return [str(label) for label in labels.astype(str)]
