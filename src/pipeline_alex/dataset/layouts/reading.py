"""What every layout returns, and the pieces that several layouts share."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal
from unicodedata import normalize

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.walk import IMAGE_SUFFIXES, Listing
from pipeline_alex.text import composed

LabelKind = Literal["item", "class"]  # what a label names, where the data offers both
_SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training", "trn", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "testset"), "test"),
}


@dataclass
class Reading:
    entries: list[Entry]
    description: str
    read: list[str] = field(default_factory=list)  # the tables and lists behind the entries
    notes: list[str] = field(default_factory=list)


def split_named(name: str) -> str:
    """ "train", "val" or "test" for one of their usual spellings, else ""."""
    return _SPLIT_SPELLINGS.get(name.lower().replace("_", "").replace("-", "").strip(), "")


class Finder:
    """Finds the file that a table or list means, however its path was typed."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing

    def find(self, written: str, folder: str = "") -> str:
        """The file's path from the root. If there is no such file, the path as written."""
        path = os.path.normpath(written.replace("\\", "/"))
        if os.path.isabs(path):
            inside = os.path.relpath(path, self.listing.root.absolute())
            path = path if inside.startswith("..") else inside
        places = [os.path.join(folder, path)] if folder else []
        places += (
            [path] if path.isascii() else [path, normalize("NFC", path), normalize("NFD", path)]
        )
        for place in places:
            if place in self.listing.files or os.path.isfile(
                os.path.join(self.listing.root, place)
            ):
                return os.path.normpath(place)
        # Other case, a missing folder or suffix: taken only if one file fits.
        for place in places:
            fits = self._by_ending.get(_stem(place), [])
            loose = "/" + composed(place).casefold()
            fits = [
                name
                for name in fits
                if (folded := "/" + composed(name).casefold()).endswith(loose)
                or os.path.splitext(folded)[0].endswith(loose)
            ]
            if len(fits) == 1:
                return fits[0]
        return path

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.listing.files:
            names.setdefault(_stem(name), []).append(name)
        return names


def _stem(path: str) -> str:
    name = composed(os.path.basename(path)).casefold()
    stem, suffix = os.path.splitext(name)
    return stem if suffix in IMAGE_SUFFIXES else name
