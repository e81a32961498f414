"""A folder per class or item, at any depth, with or without split folders."""

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.entry import UNLABELLED, Entry
from pipeline_alex.dataset.layouts.finder import ImageFinder
from pipeline_alex.dataset.layouts.parsed import ParsedLayout
from pipeline_alex.dataset.walk import Listing

_NO_FOLDER = "not in a class or item folder"


def image_files(listing: Listing) -> list[str]:
    return ImageFinder(listing).images


def read_unlabelled(finder: ImageFinder) -> ParsedLayout:
    entries = []
    for name in finder.images:
        info = finder.folder_info(name)
        entry = Entry(name, split=info.split, role=info.role)
        entries.append(entry.set_aside(UNLABELLED, _NO_FOLDER))
    hint = "If their labels are in the files' names, set index.pattern."
    return ParsedLayout(entries, "images with no labels", details=[hint])


def read_folders(finder: ImageFinder, settings: IndexSettings) -> ParsedLayout | None:
    infos = finder.folder_infos
    labels = {folder: "/".join(p.parts[: settings.label_depth]) for folder, p in infos.items()}
    trained = {label for folder, label in labels.items() if infos[folder].split == "train"}
    spelt = {label.casefold(): label for label in sorted(trained) if len(label) > 1}
    if len(spelt) == len(trained):  # `test/hat` is `train/Hat`
        labels = {f: spelt.get(n.casefold(), n) if _is_word(n) else n for f, n in labels.items()}
    names = set(labels.values()) - {""}
    if len(names) < 2:
        return None
    has_splits = any(info.has_split_or_role for info in infos.values())
    # Where each fold has its own train and val, the folds are copies of one another.
    folds = {info.fold for info in infos.values() if info.fold and info.split}
    are_copies = any(info.fold and info.split == "val" for info in infos.values())
    copies = folds - {min(folds)} if are_copies else set()
    parsed = ParsedLayout([], "a folder per label" + (", in split folders" if has_splits else ""))
    for name in finder.images:
        info = finder.folder_info(name)
        entry = Entry(name, labels.get(name.rpartition("/")[0], ""), info.split, role=info.role)
        if has_splits and not info.has_split_or_role:
            entry.set_aside(UNLABELLED, "outside the train, val and test folders")
        elif info.fold in copies:
            entry.set_aside("ignored", f"only {min(folds)} is used")
        elif not entry.label:
            entry.set_aside(UNLABELLED, _NO_FOLDER)
        elif info.fold:
            parsed.folds[name] = info.fold
        parsed.entries.append(entry)
    if nested := min((name for name in names if "/" in name), default=None):
        parsed.notes.append(
            f"Nested folders are labels of their own, such as {nested!r}. "
            "Set index.label_depth to 1 to label by the top folder alone."
        )
    return parsed


def _is_word(name: str) -> bool:
    """Rather than a code such as `xQ3b`, whose case matters."""
    return name.islower() or name.isupper() or name.istitle()
