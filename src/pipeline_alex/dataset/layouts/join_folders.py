"""Tables beside label folders. One of them gives the labels, and the other adds what it knows."""

from pathlib import Path

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.cell_values import label_key, without_leading_zeros
from pipeline_alex.dataset.layouts.columns import same_partition
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.dataset.layouts.parsed import ParsedLayout


class FolderTableJoin:
    """The images that both the folders and the tables label, with each side's labels."""

    def __init__(
        self, folders: ParsedLayout, tables: ParsedLayout, schema: LabelSchema, root: Path
    ) -> None:
        self.folders, self.tables, self.schema, self.root = folders, tables, schema, root
        self.by_file = {entry.file: entry for entry in folders.entries if entry.used}
        self.both = [
            entry for entry in tables.entries if entry.label and entry.file in self.by_file
        ]
        self.folder_labels = [self.by_file[entry.file].label for entry in self.both]
        self.table_labels = [entry.label for entry in self.both]

    def with_folders_labels(self) -> ParsedLayout:
        """The folders give the labels. The tables add metadata, splits, boxes and more images."""
        folders, tables = self.folders, self.tables
        # From a table's label to its folder's name.
        names = dict(zip(self.table_labels, self.folder_labels, strict=True))
        folders.details += tables.details
        folders.folds |= tables.folds
        if not any(map(self._adds_something, tables.entries)):
            for entry in tables.entries:
                if in_folder := self.by_file.get(entry.file):
                    in_folder.columns, in_folder.group = entry.columns, entry.group
            if any(entry.columns for entry in tables.entries):
                folders.read += tables.read
            folders.details.append(f"The labels are from {folders.description}.")
            return folders
        # The table's names are kept, unless they are only numbers, or fail to cover the folders.
        covers_folders = set(names.values()) >= {entry.label for entry in self.by_file.values()}
        if covers_folders and not all(label.isdigit() for label in names):
            names, table_names = {}, {name: label for label, name in names.items()}
            for in_folder in self.by_file.values():
                in_folder.label = table_names[in_folder.label]
            folders.notes = []
        named = {entry.file for entry in tables.entries}
        for entry in tables.entries:
            if in_folder := self.by_file.get(entry.file):
                entry.label_as(in_folder.label)
                entry.split = entry.split or in_folder.split
                entry.variant = entry.variant or in_folder.variant
            else:
                entry.label = names.get(entry.label, entry.label)
        given = {entry.split for entry in tables.entries if entry.used} - {""}
        rest = [entry for entry in folders.entries if entry.file not in named]
        for in_folder in rest:
            if in_folder.used and not in_folder.split and given - {"train"}:
                if "train" in given:
                    in_folder.set_aside("ignored", "no table or list gives it a split")
                else:
                    in_folder.split = "train"
        folders.entries = tables.entries + rest
        folders.description += f", with {tables.description}"
        folders.read, folders.notes = tables.read, folders.notes + tables.notes
        return folders

    def _adds_something(self, entry: Entry) -> bool:
        in_folder = self.by_file.get(entry.file)
        if in_folder is None:
            return entry.used and (self.root / entry.file).is_file()
        is_other_split = entry.split not in ("", in_folder.split or "train")
        return bool(
            is_other_split or entry.box or entry.variant or entry.role not in ("", in_folder.role)
        )

    def uncovered(self) -> tuple[list[Entry], bool]:
        """The folders' images in a split that no table has, and whether that is train."""
        used = [entry for entry in self.tables.entries if entry.used]
        splits, named = {entry.split for entry in used}, {entry.file for entry in used}
        lacks_train = not splits & {"", "train"} and not any(entry.role for entry in used)
        rest = [
            entry
            for entry in self.by_file.values()
            if entry.file not in named
            and (entry.split not in splits if entry.split else lacks_train or not self.both)
        ]
        return rest, lacks_train

    def tables_names(self, rest: list[Entry]) -> dict[str, str]:
        """The tables' labels for these folders, where they are the same."""
        labels = {folder_key(e.label): e.label for e in self.tables.entries if e.used}
        names = {
            name: label
            for name in {entry.label for entry in rest}
            for part in (*name.split("/"), name)
            if (label := labels.get(folder_key(part)))
        }
        if same_partition(self.folder_labels, self.table_labels):
            names |= dict(zip(self.folder_labels, self.table_labels, strict=True))
        return names

    def with_tables_labels(self) -> ParsedLayout:
        """The folders still label a split that no table does, if their labels are the same."""
        tables = self.tables
        rest, lacks_train = self.uncovered()
        names = self.tables_names(rest)
        are_other_items = self.schema.is_product_id and lacks_train and not self.both
        if not rest or not (names or are_other_items):
            return tables
        for entry in rest:
            entry.label = names.get(entry.label, entry.label)
            entry.split = entry.split or ("train" if lacks_train else "")
        files = {entry.file for entry in rest}
        tables.entries = [entry for entry in tables.entries if entry.file not in files] + rest
        tables.description += ", with a folder per label for the rest"
        return tables


def folder_key(label: str) -> str:
    """A folder may be called 00007 or polo_shirt, where the table says 7 or Polo shirt."""
    return without_leading_zeros(label_key(label.replace("_", " ")))
