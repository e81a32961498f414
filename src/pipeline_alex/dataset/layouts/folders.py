"""A folder per class or item, at any depth, with or without split folders."""

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.entry import UNLABELLED, Entry
from pipeline_alex.dataset.layouts.finder import Finder
from pipeline_alex.dataset.layouts.reading import Reading
from pipeline_alex.dataset.walk import Listing

_NO_FOLDER = "not in a class or item folder"


def image_files(listing: Listing) -> list[str]:
    return Finder(listing).images


def read_unlabelled(finder: Finder) -> Reading:
    entries = []
    for name in finder.images:
        place = finder.place(name)
        entry = Entry(name, split=place.split, role=place.role)
        entries.append(entry.set_aside(UNLABELLED, _NO_FOLDER))
    hint = "If their labels are in the files' names, set index.pattern."
    return Reading(entries, "images with no labels", details=[hint])


def read_folders(finder: Finder, settings: IndexSettings) -> Reading | None:
    places = finder.places
    labels = {folder: "/".join(p.parts[: settings.label_depth]) for folder, p in places.items()}
    trained = {label for folder, label in labels.items() if places[folder].split == "train"}
    spelt = {label.casefold(): label for label in sorted(trained) if len(label) > 1}
    if len(spelt) == len(trained):  # `test/hat` is `train/Hat`
        labels = {f: spelt.get(n.casefold(), n) if _is_word(n) else n for f, n in labels.items()}
    names = set(labels.values()) - {""}
    if len(names) < 2:
        return None
    has_splits = any(place.is_marked for place in places.values())
    # Where each fold has its own train and val, the folds are copies of one another.
    folds = {place.fold for place in places.values() if place.fold and place.split}
    are_copies = any(place.fold and place.split == "val" for place in places.values())
    copies = folds - {min(folds)} if are_copies else set()
    reading = Reading([], "a folder per label" + (", in split folders" if has_splits else ""))
    for name in finder.images:
        place = finder.place(name)
        entry = Entry(name, labels.get(name.rpartition("/")[0], ""), place.split, role=place.role)
        if has_splits and not place.is_marked:
            entry.set_aside(UNLABELLED, "outside the train, val and test folders")
        elif place.fold in copies:
            entry.set_aside("ignored", f"only {min(folds)} is used")
        elif not entry.label:
            entry.set_aside(UNLABELLED, _NO_FOLDER)
        elif place.fold:
            reading.folds[name] = place.fold
        reading.entries.append(entry)
    if nested := min((name for name in names if "/" in name), default=None):
        reading.notes.append(
            f"Nested folders are labels of their own, such as {nested!r}. "
            "Set index.label_depth to 1 to label by the top folder alone."
        )
    return reading


def _is_word(name: str) -> bool:
    """Rather than a code such as `xQ3b`, whose case matters."""
    return name.islower() or name.isupper() or name.istitle()
