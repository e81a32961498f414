"""A plain table, with a row for each photo whose label or colour has changed."""

from collections import Counter, defaultdict

from pipeline_alex.dataset.layouts.columns import is_flag, is_true, vector_columns
from pipeline_alex.dataset.layouts.shop_cells import Cells
from pipeline_alex.dataset.layouts.table_reader import TableReader
from pipeline_alex.dataset.other_columns import leading_columns
from pipeline_alex.dataset.tables import TableColumn
from pipeline_alex.dataset.tags import unknown_tags_of
from pipeline_alex.exporting.changes import Changes, Photo
from pipeline_alex.exporting.import_file import ByHand, ImportFile
from pipeline_alex.exporting.label_cells import LabelCells
from pipeline_alex.exporting.photos import PhotoFolder
from pipeline_alex.exporting.tables import ImageKey, image_key

_SEPARATORS = {"none": "", "space": " "}


def plain_file(changes: Changes, readers: list[TableReader], folder: PhotoFolder) -> ImportFile:
    file, own = ImportFile(), OwnTable.of(readers)
    labels = {image_key(photo.entry): photo.entry.label for photo in changes.photos}
    filed_under = set()
    for photo in changes.photos:
        entry = photo.entry
        if not (photo.is_relabelled or (photo.is_recoloured and readers)):  # folders hold no colour
            continue
        if entry.filed and changes.labels_in_shop(photo):
            continue
        path = entry.path
        if entry.filed:
            path = (
                f"{folder.path.name}/{folder.add(entry, photo.name or entry.label, photo.colour)}"
            )
            file.photos[entry.source] += 1
            filed_under.add(entry.label)
        else:
            file.labels += 1
        try:
            file.rows.append(own.row(photo, path, labels) if own else _row(photo, path))
        except ByHand as reason:
            file.labels -= not entry.filed
            file.by_hand.append(f"{path}: give it the label {entry.label} ({reason}).")
    file.new_products = len(filed_under & changes.new_labels)
    file.rows = list({tuple(row.items()): row for row in file.rows}.values())
    headers = {header: None for row in file.rows for header in row}
    filled = [header for header in headers if any(row.get(header) for row in file.rows)]
    file.header = list(dict.fromkeys([*(own.headers if own else ["path", "label"]), *filled]))
    return file


def _row(photo: Photo, path: str) -> Cells:
    row = {"path": path, "label": photo.entry.label, "name": photo.name, "colour": photo.colour}
    return row | {"source": photo.entry.source}


class OwnTable:
    """Rows like those of the project's table, which they can replace or be added to."""

    @classmethod
    def of(cls, readers: list[TableReader]) -> "OwnTable | None":
        """None unless the labels are written out, in tables that have the same headers."""
        headers = {tuple(column.name for column in reader.table.columns) for reader in readers}
        if len(headers) != 1:
            return None
        first = readers[0]
        if first.export or first.source.is_list or first.source.files or first.source.is_pairs:
            return None
        if first.settings.label_names or vector_columns(first.columns.all("label")[0]):
            return None
        table = cls(readers)
        has_a_row_for_each_tag = any(len(rows) > 1 for rows in table._rows.values())
        return None if first.schema.is_multi_label and has_a_row_for_each_tag else table

    def __init__(self, readers: list[TableReader]) -> None:
        self._first = first = readers[0]
        self.headers = [column.name for column in first.table.columns]
        self._labels = {column.name: column for column in first.columns.all("label")}
        is_listed = isinstance(first.source.named["label"], list)
        names = list(self._labels) if is_listed else next(iter(self._labels))
        self._cells = LabelCells(names, first.schema.is_multi_label)
        self._are_flags = len(self._labels) > 1 and all(map(is_flag, self._labels.values()))
        # For each image: its rows, with the label and all the images of each.
        self._rows: dict[ImageKey, list[tuple[TableReader, int, str, list[ImageKey]]]] = {}
        for reader in readers:
            images = defaultdict(list)
            for row, entry in zip(reader.rows, reader.row_entries, strict=True):
                images[row].append(key := image_key(entry))
                self._rows.setdefault(key, []).append((reader, row, entry.label, images[row]))

    def row(self, photo: Photo, path: str, labels: dict[ImageKey, str]) -> Cells:
        entry, columns = photo.entry, self._first.columns
        if rows := self._rows.get(image_key(entry)):
            reader, number, _, images = next((r for r in rows if r[2] == photo.given), rows[0])
            if any(labels.get(image, entry.label) != entry.label for image in images):
                raise ByHand("its row has other photos, which have another label")
            row = {column.name: column.values[number] for column in reader.table.columns}
        else:
            row = {columns.all("path")[0].name: path}
        # A photo that joins a product has that product's name and other cells.
        if self._first.schema.is_product_id and photo.is_relabelled:
            row |= {name: cell for name, cell in entry.columns.items() if not rows or name in row}
        if photo.is_recoloured:
            colours = leading_columns(self.headers)["colour"] or [
                c.name for c in columns.all("variant")
            ]
            if colours and colours[0] != "colour":
                row.pop("colour", None)
            row[next(iter(colours), "colour")] = photo.colour
        return row | self._label_cells(photo)

    def _label_cells(self, photo: Photo) -> Cells:
        """Only those that change."""
        old, new = self._cells.of(photo.given), self._cells.of(photo.entry.label)
        if self._are_flags:
            unknown = unknown_tags_of(photo.entry.label)
            if strays := set(new[""]) - self._labels.keys():
                raise ByHand(f"the table has no column {min(strays)}")
            return {
                name: "" if name in unknown else _flag(column, name in new[""])
                for name, column in self._labels.items()
            }
        changed = [c for c in old.keys() | new.keys() if old.get(c) != new.get(c)]
        if strays := set(changed) - self._labels.keys():
            raise ByHand(f"the table has no column {min(strays)}")
        return {name: self._joined(self._labels[name], new.get(name, [])) for name in changed}

    def _joined(self, column: TableColumn, values: list[str]) -> str:
        if not self._cells.are_tags:
            return "".join(values)
        named = self._first.separator or self._first.source.separator
        found = (mark for mark in "|;," if any(mark in cell for cell in column.values))
        separator = _SEPARATORS.get(named, named) if named else next(found, "|")
        if any(separator in value for value in values) if separator else len(values) > 1:
            raise ByHand(f"{column.name} would not be read as these values")
        return separator.join(values)


def _flag(column: TableColumn, truth: bool) -> str:
    """Yes or no, as this column usually writes it."""
    spellings = Counter(cell for cell in column.values if is_true(cell) == truth)
    return max(spellings, key=lambda cell: (bool(cell), spellings[cell]), default=str(int(truth)))
