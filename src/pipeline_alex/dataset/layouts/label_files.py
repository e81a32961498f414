"""Labels that are spread over many files, as one table: a file for each image, or each class."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline_alex.config.loading import parse_yaml
from pipeline_alex.dataset.layouts.columns import is_flag, is_true
from pipeline_alex.dataset.layouts.finder import ImageFinder
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.dataset.layouts.path_info import parse_name, words
from pipeline_alex.dataset.nested import Fields
from pipeline_alex.dataset.table_formats import as_cell, nested_columns, parsing, read_document
from pipeline_alex.dataset.tables import Table, TableColumn, table_text
from pipeline_alex.errors import PipelineError

LABEL_FILE_SUFFIXES = (".txt", ".xml", ".json", ".cls", ".yaml", ".yml")
CORNERS = ("xmin", "ymin", "xmax", "ymax")
_YOLO_LINE = re.compile(r"\d+([ \t]+-?[01](\.\d*)?([eE]-\d+)?){4}([ \t]+[-\d.eE]+)*")
_KITTI_LINE = re.compile(r"[A-Za-z]\w*([ \t]+-?\d+(\.\d*)?){14,15}")
_NUMBERED_NAME = re.compile(r"(\d+)(?:\s*[:,;]\s*|\s+)(.*\D.*)")

Row = tuple[str, int, Fields]  # its file, its line and its cells


def stem_of(name: str) -> str:
    return os.path.splitext(os.path.basename(name))[0]


def image_of(name: str, finder: ImageFinder) -> str | None:
    """The image that a label file is named after: beside it, or in the most alike folder."""
    folders = name.split("/")[:-1]
    fits = finder.ending_in(stem_of(name))
    if len(fits) > 1 and folders:
        tails = (f"{folders[-1]}/{stem_of(name)}", os.path.splitext(name)[0])
        fits = min(filter(None, map(finder.ending_in, tails)), key=len, default=fits)
    shared = [len(set(folders) & set(fit.split("/")[:-1])) for fit in fits]
    return fits[shared.index(max(shared))] if shared and shared.count(max(shared)) == 1 else None


def read_label_files(
    names: list[str], finder: ImageFinder, schema: LabelSchema, encoding: str | None
) -> Table:
    """Those of YOLO, KITTI, Pascal VOC, LabelMe or Supervisely, any record, or a label as text."""
    rows: list[Row] = []
    for name in names:
        if (image := image_of(name, finder)) is None:
            continue
        objects = _read_objects(finder.root / name, name, encoding)
        if schema.is_multi_label:  # the whole image has the tags of its objects
            objects = [
                {n: cell for n, cell in cells.items() if n not in CORNERS} for cells in objects
            ]
        for line, cells in enumerate(objects or [{"label": schema.no_objects_cell}], 1):
            others = {header: cell for header, cell in cells.items() if header != "path"}
            rows.append((name, line, {"path": image} | others))
    annotated = [cells for _, _, cells in rows if cells.get("label") not in ("", "[]")]
    if annotated and all(cells.keys() == {"path", "text"} for cells in annotated):
        for _, _, cells in rows:  # an empty file belongs to the same column as the others
            cells.setdefault("text", cells.pop("label", ""))
    return _table(finder.root, rows, ["path"])


def _read_objects(path: Path, name: str, encoding: str | None) -> list[Fields]:
    suffix = path.suffix.lower()
    if suffix in (".xml", ".json"):
        with parsing(path, "a label file"):
            return list(_from_record(read_document(path)))
    text = table_text(path, encoding, head=False)
    if suffix in (".yaml", ".yml"):
        with parsing(path, "a label file"):
            return list(_from_record(parse_yaml(text, path)))
    return list(_from_text(text, name))


def _from_text(text: str, name: str) -> Iterator[Fields]:
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if all(map(_KITTI_LINE.fullmatch, lines)):
        for label, *cells in map(str.split, lines):
            if label != "DontCare":
                yield {"label": label, **dict(zip(CORNERS, cells[3:7], strict=True))}
        return
    if not all(map(_YOLO_LINE.fullmatch, lines)):
        is_label = name.lower().endswith(".cls") or {"label", "labels", "tags"} & set(words(name))
        yield {"label" if is_label else "text": "|".join(lines)}
        return
    for label, *cells in map(str.split, lines):
        with parsing(Path(name), "YOLO labels"):
            numbers = list(map(float, cells))
        if len(numbers) > 5 and len(numbers) % 2 == 0:  # a polygon
            xs, ys = numbers[::2], numbers[1::2]
        else:
            x, y, width, height = numbers[:4]
            xs, ys = [x - width / 2, x + width / 2], [y - height / 2, y + height / 2]
        corners = [min(1, max(0, side)) for side in (min(xs), min(ys), max(xs), max(ys))]
        yield {"label": label, **dict(zip(CORNERS, corners, strict=True))}


def _from_record(record: Any) -> Iterator[Fields]:
    if not isinstance(record, dict):
        yield {"label": record}
    elif "object" in record or {"filename", "size"} <= record.keys():  # Pascal VOC
        objects = record.get("object", [])
        for found in objects if isinstance(objects, list) else [objects]:
            yield {"label": found["name"], **{c: found.get("bndbox", {}).get(c) for c in CORNERS}}
    elif "shapes" in record:  # LabelMe
        for shape in record["shapes"]:
            yield _from_shape(shape["label"], shape.get("shape_type", "polygon"), shape["points"])
        yield from ({"label": flag} for flag, on in (record.get("flags") or {}).items() if on)
    elif {"size", "tags", "objects"} <= record.keys():  # Supervisely's
        for shape in record["objects"]:
            points = shape.get("points", {}).get("exterior")
            yield _from_shape(shape["classTitle"], shape.get("geometryType", "polygon"), points)
        for tag in () if record["objects"] else record["tags"]:
            value = tag.get("value")
            yield {"label": tag["name"] if value is None else f"{tag['name']}={value}"}
    else:
        yield record


def _from_shape(label: str, form: str, points: list[list[float]] | None) -> Fields:
    if form not in ("rectangle", "polygon") or not points:
        return {"label": label}
    xs, ys = zip(*points, strict=True)
    return {"label": label, **dict(zip(CORNERS, (min(xs), min(ys), max(xs), max(ys)), strict=True))}


def class_and_split(name: str) -> tuple[str, str]:
    """`hat` and `train`, of `hat_train.txt`."""
    label, _, last = stem_of(name).rpartition("_")
    if label and (last == "default" or parse_name(last).split):
        return label, last
    return stem_of(name), ""


def read_class_lists(lists: dict[str, Table], root: Path, schema: LabelSchema) -> Table:
    """Each list has a class's images, or all images with 1 for those of the class, as in VOC."""
    flags = {name: found for name, table in lists.items() if (found := flag_column(table))}
    split_words = {class_and_split(name)[1] for name in lists}
    rows: list[Row] = []
    negatives: dict[str, Row] = {}
    for name in flags or lists:
        (label, split_word), table = class_and_split(name), lists[name]
        if split_word == "trainval" and {"train", "val"} <= split_words:
            continue
        marks = flags[name].values if flags else ["1"] * len(table.lines)
        is_voc = "-1" in marks  # where 0 is an object that is hard to see
        paths = table.named("path") or table.columns[0]
        for path, mark, line in zip(paths.values, marks, table.lines, strict=True):
            cells = {"path": path, "split": parse_name(split_word).split}
            if is_true(mark) or (is_voc and mark == "0"):
                rows.append((name, line, cells | {"label": label}))
            else:
                negatives[path] = name, line, cells | {"label": schema.no_objects_cell}
    labelled = {cells["path"] for _, _, cells in rows}
    rows += [row for path, row in negatives.items() if path not in labelled]
    return _table(root, rows, ["path", "label", "split"])


def flag_column(table: Table) -> TableColumn | None:
    last = table.columns[-1]
    return last if len(table.columns) > 1 and any(last.values) and is_flag(last) else None


def _table(root: Path, rows: list[Row], always: list[str]) -> Table:
    names = dict.fromkeys(always + [name for _, _, cells in rows for name in cells])
    columns = [
        TableColumn(*column)
        for name in names
        for column in nested_columns(name, [as_cell(row[2].get(name)) for row in rows]).items()
    ]
    files = [os.path.join(root, name) for name, _, _ in rows]
    return Table(Path(files[0]) if files else root, columns, [row[1] for row in rows], files)


def lines_column(path: Path, name: str, encoding: str | None) -> TableColumn:
    if not path.is_file():
        raise PipelineError(f"index.columns.label: {path} does not exist. Restore it.")
    lines = table_text(path, encoding, head=False).strip().split("\n")
    return TableColumn(name, [line.strip() for line in lines])


def read_label_names(path: Path, encoding: str | None) -> dict[str, str]:
    """Each label's name by its number, in their order. Unless the file says, the first is 0."""
    if not path.is_file():
        raise PipelineError(
            f"index.label_names: {path} does not exist. Restore it, or fix the path."
        )
    text = table_text(path, encoding, head=False)
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        names = parse_yaml(text, path)
        if isinstance(names, dict):
            keys = ("names", "classes", "labels", "attributes", "tags")
            names = next((names[key] for key in keys if key in names), names)
        if isinstance(names, dict) and all(isinstance(number, int) for number in names.values()):
            names = {number: name for name, number in sorted(names.items(), key=lambda n: n[1])}
        if isinstance(names, list):
            names = dict(enumerate(names))
        if not isinstance(names, dict):
            return {}
        return {str(number): str(name) for number, name in names.items()}
    lines = [line.strip() for line in text.split("\n") if line.strip() and line[0] != "#"]
    if lines and lines[0] == str(len(lines) - 2):  # DeepFashion: a count, a header, and a type each
        return {str(n): line.rsplit(None, 1)[0] for n, line in enumerate(lines[2:], 1)}
    numbered = [found for line in lines if (found := _NUMBERED_NAME.fullmatch(line))]
    if len(numbered) >= max(2, len(lines) - 1):  # perhaps under a header
        return {found[1]: found[2].strip("\"'") for found in numbered}
    return {str(number): line for number, line in enumerate(lines)}
