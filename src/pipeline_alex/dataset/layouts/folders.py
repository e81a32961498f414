"""A folder per class or item, at any depth, with or without split folders."""

import os

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.hashing import hash_file
from pipeline_alex.dataset.layouts.reading import LabelKind, Reading, split_named
from pipeline_alex.dataset.walk import Listing, has_image_suffix
from pipeline_alex.text import composed


def image_files(listing: Listing) -> list[str]:
    return [
        name
        for name, file_stamp in listing.files.items()
        if has_image_suffix(name)
        or (file_stamp[0] > 0 and hash_file(os.path.join(listing.root, name)).is_image)
    ]


def read_folders(listing: Listing, settings: IndexSettings, kind: LabelKind) -> Reading | None:
    files = image_files(listing)
    folders = {name.rpartition("/")[0] for name in files}
    places = _places({folder: composed(folder).split("/") for folder in folders if folder})
    labels = {
        folder: "/".join(parts[: settings.label_depth]) for folder, (_, parts) in places.items()
    }
    names = set(labels.values()) - {""}
    if len(names) < 2 and settings.layout == "auto":
        return None
    has_splits = any(split for split, _ in places.values())
    entries = []
    for name in files:
        folder = name.rpartition("/")[0]
        entry = Entry(name, labels.get(folder, ""), places.get(folder, ("",))[0])
        if has_splits and not entry.split:
            entry.set_aside("unlabelled", "outside the train, val and test folders")
        elif not entry.label:
            entry.set_aside("unlabelled", "not in a class or item folder")
        entries.append(entry)
    reading = Reading(entries, "a folder per label" + (", in split folders" if has_splits else ""))
    if nested := min((name for name in names if "/" in name), default=None):
        reading.notes.append(
            f"Nested folders are labels of their own, such as {nested!r}. "
            "Set index.label_depth to 1 to label by the top folder alone."
        )
    return reading


def _places(folders: dict[str, list[str]]) -> dict[str, tuple[str, list[str]]]:
    """For each folder that holds images: its split, if any, and the parts of its label."""
    # Step into a folder that only wraps the rest, as an unpacked archive does.
    while len(tops := {parts[0] for parts in folders.values()}) == 1:
        if split_named(*tops) or any(len(parts) == 1 for parts in folders.values()):
            break
        folders = {folder: parts[1:] for folder, parts in folders.items()}
    paths = list(folders.values())
    # A lone folder of photos called "train" beside "bus" and "car" is a class.
    if all(split_named(parts[0]) for parts in paths) or any(
        split_named(parts[0]) and len(parts) > 1 for parts in paths
    ):
        return {
            folder: (split, parts[1:]) if (split := split_named(parts[0])) else ("", [])
            for folder, parts in folders.items()
        }
    if all(len(parts) > 1 and split_named(parts[-1]) for parts in paths):
        return {folder: (split_named(parts[-1]), parts[:-1]) for folder, parts in folders.items()}
    return {folder: ("", parts) for folder, parts in folders.items()}
