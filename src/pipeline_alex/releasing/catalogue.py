"""A release's catalogue: the labels, columns, embeddings and small pictures."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from pipeline_alex.console import Progress
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.hashing import hash_bytes, hash_file
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest, write_array, write_json
from pipeline_alex.images.opening import BadImage
from pipeline_alex.images.pictures import as_jpeg, framing_within
from pipeline_alex.machine import usable_cores
from pipeline_alex.models.encode import chunks
from pipeline_alex.packing.originals import array_content, entry_pixels, entry_size
from pipeline_alex.serving.cached import CATALOGUE, add_rows
from pipeline_alex.serving.catalogue_index import CatalogueIndex
from pipeline_alex.serving.model import Model
from pipeline_alex.serving.release import (
    PICTURE_SIDE,
    PICTURES,
    Release,
    ReleasedEntries,
    name_by_content,
)
from pipeline_alex.serving.sources import source_at
from pipeline_alex.workspace import Project

_LONGEST_STEM, _AT_ONCE = 60, 256


def describe_catalogue(
    project: Project, model: Model, folder: Path, kept: Release | None
) -> CatalogueIndex:
    """Today's. What the release of the same model holds is not embedded again."""
    if kept:
        entries, records = kept.entries(folder), kept.records(folder)
        # A clone with only the batches knows a photo by its pixels.
        contents = entries.content if project.has_images else entries.pixels
        add_rows(model, CATALOGUE, contents, records)
    return CatalogueIndex(model, source_at(project.root))


def write_catalogue(
    index: CatalogueIndex,
    corrections: tuple[str, ...],
    model: Model,
    staging: Path,
    folder: Path,
    old: Release | None,
) -> tuple[str, str]:
    """Only pictures that `folder` lacks are made. Returns the names of the other two files."""
    earlier = _earlier_pictures(folder, old) if old and old.model.framing == model.framing else {}
    (staging / PICTURES).mkdir()

    def pictured(entry: Entry) -> tuple[str, str, str]:
        """The picture's name and its content, and the hash of the photo's framed pixels."""
        if known := earlier.get(entry.content):
            name, content, _ = known
            if hash_file(str(folder / PICTURES / name)).stored() == content:
                return known
        try:
            framing = framing_within(PICTURE_SIDE, *entry_size(index.root, entry))
            picture = as_jpeg(entry_pixels(index.root, entry, framing))
            pixels = array_content(entry_pixels(index.root, entry, model.framing))
        except BadImage as error:
            raise PipelineError(f"{index.path_of(entry)}: {error.reason}. Run again.") from error
        content = hash_bytes(picture).stored()
        name = f"{_stem(entry)}-{digest(content)}.jpg"
        (staging / PICTURES / name).write_bytes(picture)
        return name, content, pixels

    entries, rows = index.entries, list[tuple[str, str, str]]()
    photos = list({entry.content: entry for entry in entries}.values())  # items can share one
    with ThreadPoolExecutor(usable_cores()) as pool, Progress("pictures", len(photos)) as progress:
        for part in chunks(range(len(photos)), _AT_ONCE):
            rows += pool.map(pictured, (photos[row] for row in part))
            progress.advance(len(part))
    by_content = {entry.content: row for entry, row in zip(photos, rows, strict=True)}
    names, contents, pixels = map(list, zip(*(by_content[e.content] for e in entries), strict=True))
    listed = ReleasedEntries(
        label=[entry.label for entry in entries],
        variant=[entry.variant for entry in entries],
        columns=[dict(entry.columns) for entry in entries],
        picture=names,
        picture_content=contents,
        content=[entry.content for entry in entries],
        pixels=pixels,
        corrections=corrections,
    )
    write_json(staging / "catalogue.json", listed.stored())
    write_array(staging / "catalogue.npy", index.items.photos.records())
    return name_by_content(staging / "catalogue.json"), name_by_content(staging / "catalogue.npy")


def changes_in_words(old: ReleasedEntries, new: ReleasedEntries) -> str:
    """A photo is the same if its file is, or its pixels are."""

    def unknown(these: ReleasedEntries, others: ReleasedEntries) -> int:
        known = {*others.content, *others.pixels}
        return sum(map(known.isdisjoint, zip(these.content, these.pixels, strict=True)))

    then = dict(zip(old.content, old.label, strict=True))
    now = dict(zip(new.content, new.label, strict=True))
    relabelled = sum(then.get(photo, label) != label for photo, label in now.items())
    return f"{unknown(new, old):,} added, {unknown(old, new):,} removed, {relabelled:,} relabelled"


def _earlier_pictures(folder: Path, old: Release) -> dict[str, tuple[str, str, str]]:
    own = old.entries(folder)
    rows = list(zip(own.picture, own.picture_content, own.pixels, strict=True))
    return dict(zip(own.pixels, rows, strict=True)) | dict(zip(own.content, rows, strict=True))


def _stem(entry: Entry) -> str:
    """Enough of the photo's name to recognise it, with no folder, host or query."""
    stem = PurePosixPath((entry.url or entry.file).partition("?")[0]).stem
    return re.sub(r"[^a-z0-9_]+", "-", stem.lower()).strip("-")[:_LONGEST_STEM] or "photo"
