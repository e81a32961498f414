"""Where both folders and tables could label the images: which does, and what the other adds."""

from collections import Counter
from pathlib import Path

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.headers import CATEGORIES, PRODUCTS, same_partition
from pipeline_alex.dataset.layouts.places import is_container
from pipeline_alex.dataset.layouts.reading import LabelKind, Reading
from pipeline_alex.dataset.layouts.spellings import label_key
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import counted


class Weighing:
    def __init__(
        self, folders: Reading, tables: Reading, kind: LabelKind, root: Path, groups_products: bool
    ) -> None:
        self.groups_products = groups_products
        self.folders, self.tables, self.kind, self.root = folders, tables, kind, root
        self.by_file = {entry.file: entry for entry in folders.entries if entry.used}
        self.both = [
            entry for entry in tables.entries if entry.label and entry.file in self.by_file
        ]
        self.theirs = [self.by_file[entry.file].label for entry in self.both]
        self.ours = [entry.label for entry in self.both]

    def choose(self, label_header: str) -> Reading:
        """The reading that leaves the least unexplained. Stops if they explain as much."""
        if not any(entry.label for entry in self.tables.entries):
            return self.with_folders_labels()
        if not self.both:
            return self.with_tables_labels(are_apart=True)
        names, labels = set(self.theirs), set(self.ours)
        pairs = len(set(zip(self.theirs, self.ours, strict=True)))
        shared = {_key(name.rpartition("/")[2]) for name in names} & set(map(_key, labels))
        are_same_words = len(shared) > len(labels) / 2
        if pairs == len(names) == len(labels) and not (are_same_words and self._first_clash()):
            return self.with_folders_labels(dict(zip(self.ours, self.theirs, strict=True)))
        are_products = self.kind == "class" and label_header in PRODUCTS and pairs == len(labels)
        is_coarser = self.kind == "item" and pairs == len(names) and label_header not in PRODUCTS
        if is_coarser and label_header in CATEGORIES:
            return self._with_labels_as_column(label_header)
        # Folders of numbers may be shards, but also classes or products.
        are_codes = all(name.isdigit() for name in names) and (are_products or is_coarser)
        if all(map(is_container, names)) and not (are_same_words or are_codes):
            return self.with_tables_labels()
        if are_products:
            return self._with_labels_as_column(label_header)
        is_most = len({entry.file for entry in self.both}) >= len(self.by_file) / 2
        is_finer = pairs == len(labels) and not are_same_words
        if is_most and (is_finer or self._column_explains_folders() or not self._first_clash()):
            return self.with_tables_labels()
        raise self._undecided(self._first_clash() or self.both[0])

    def _first_clash(self) -> Entry | None:
        """An image whose label is not among the names of its folders."""
        for entry, name in zip(self.both, self.theirs, strict=True):
            if entry.label != name and _key(entry.label) not in map(_key, [name, *name.split("/")]):
                return entry
        return None

    def _column_explains_folders(self) -> bool:
        return any(
            same_partition([entry.columns.get(name, "") for entry in self.both], self.theirs)
            for name in self.both[0].columns
        )

    def _with_labels_as_column(self, header: str) -> Reading:
        for entry in self.tables.entries:
            if entry.label:
                entry.columns = {header: entry.label, **entry.columns}
        if self.groups_products and header in PRODUCTS and len(set(self.ours)) < len(self.ours):
            self.tables.product_column = header
            for entry in self.tables.entries:
                entry.group = entry.label
        return self.without_tables_labels()

    def without_tables_labels(self) -> Reading:
        for entry in self.tables.entries:
            if entry.label:
                entry.set_aside("unlabelled", "not in a class or item folder").label = ""
        self.tables.details = [
            line.replace("label from", "not as label:") for line in self.tables.details
        ]
        self.tables.notes = []
        return self.with_folders_labels()

    def with_folders_labels(self, names: dict[str, str] | None = None) -> Reading:
        """`names` are the folders' names for the tables' labels."""
        folders, tables, names = self.folders, self.tables, names or {}
        folders.details += tables.details
        folders.product_column = tables.product_column
        folders.folds |= tables.folds
        if not any(map(self._adds_something, tables.entries)):
            for entry in tables.entries:
                if own := self.by_file.get(entry.file):
                    own.columns, own.group = entry.columns, entry.group
            if any(entry.columns for entry in tables.entries):
                folders.read += tables.read
            folders.details.append(f"The labels are from {folders.description}.")
            return folders
        # The table's names are kept, unless they are only numbers, or fail to cover the folders.
        is_whole = set(names.values()) >= {entry.label for entry in self.by_file.values()}
        if is_whole and not all(label.isdigit() for label in names):
            names, back = {}, {name: label for label, name in names.items()}
            for own in self.by_file.values():
                own.label = back[own.label]
            folders.notes = []
        named = {entry.file for entry in tables.entries}
        for entry in tables.entries:
            if own := self.by_file.get(entry.file):
                entry.label_as(own.label)
                entry.split, entry.variant = entry.split or own.split, entry.variant or own.variant
            entry.label = entry.label if own else names.get(entry.label, entry.label)
        given = {entry.split for entry in tables.entries if entry.used} - {""}
        for own in (rest := [entry for entry in folders.entries if entry.file not in named]):
            if own.used and not own.split and given - {"train"}:
                if "train" in given:
                    own.set_aside("ignored", "no table or list gives it a split")
                else:
                    own.split = "train"
        folders.entries = tables.entries + rest
        folders.description += f", with {tables.description}"
        folders.read, folders.notes = tables.read, folders.notes + tables.notes
        return folders

    def _adds_something(self, entry: Entry) -> bool:
        own = self.by_file.get(entry.file)
        if own is None:
            return entry.used and (self.root / entry.file).is_file()
        is_other_split = entry.split not in ("", own.split or "train")
        return bool(
            is_other_split or entry.box or entry.variant or entry.role not in ("", own.role)
        )

    def with_tables_labels(self, *, are_apart: bool = False) -> Reading:
        """The folders still label a split that no table does, if their labels are the same."""
        tables = self.tables
        used = [entry for entry in tables.entries if entry.used]
        splits, named = {entry.split for entry in used}, {entry.file for entry in used}
        lacks_train = not splits & {"", "train"} and not any(entry.role for entry in used)
        rest = [
            entry
            for entry in self.by_file.values()
            if entry.file not in named
            and (entry.split not in splits if entry.split else lacks_train or are_apart)
        ]
        if not rest:
            return tables
        labels = {_key(entry.label): entry.label for entry in used}
        names = {
            name: label
            for name in {entry.label for entry in rest}
            for part in (*name.split("/"), name)
            if (label := labels.get(_key(part)))
        } | (
            dict(zip(self.theirs, self.ours, strict=True))
            if same_partition(self.theirs, self.ours)
            else {}
        )
        if not names and not (are_apart and self.kind == "item" and lacks_train):
            holds_train = lacks_train and any(entry.split for entry in rest)
            is_larger = are_apart and len(rest) > len(used)
            if (holds_train or is_larger) and not all(is_container(e.label) for e in rest):
                raise self._undecided(used[0])
            return tables
        for entry in rest:
            entry.label = names.get(entry.label, entry.label)
            entry.split = entry.split or ("train" if lacks_train else "")
        files = {entry.file for entry in rest}
        tables.entries = [entry for entry in tables.entries if entry.file not in files] + rest
        tables.description += ", with a folder per label for the rest"
        return tables

    def _undecided(self, example: Entry) -> PipelineError:
        own = self.by_file.get(example.file) or next(iter(self.by_file.values()))
        layout = "lists" if self.tables.description.startswith("the list") else "table"
        lines = []
        for name, reading, entry in (
            ("folders", self.folders, own),
            (layout, self.tables, example),
        ):
            sizes = Counter(each.label for each in reading.entries if each.used)
            lines.append(
                f"\n  {name}: {reading.description} gives {counted(sizes.total(), 'image')} of "
                f"{counted(len(sizes), 'label')}, and calls {entry.path} {entry.label!r}"
            )
        return PipelineError(
            f"images: {self.root} can be read in two ways, which disagree:{''.join(lines)}\n"
            f"Set index.layout to folders or to {layout}."
        )


def _key(label: str) -> str:
    """A folder may be called 00007 or polo_shirt, where the table says 7 or Polo shirt."""
    key = label_key(label.replace("_", " "))
    return key.lstrip("0") if key.isdigit() else key
