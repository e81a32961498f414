"""A table of paths and labels, or of A,B pairs."""

from collections import defaultdict

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.reading import Finder, LabelKind, Reading, split_named
from pipeline_alex.dataset.tables import TABLE_SUFFIXES, NoHeader, Table, header_name, read_table
from pipeline_alex.dataset.walk import Listing
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed

_SPELLINGS = {
    "path": (
        *("path", "file", "filename", "filepath", "photo", "picture"),
        *("image", "img", "imagepath", "imgpath", "imagefile", "imagename", "imageid"),
    ),
    "class": ("label", "labels", "class", "classname", "category", "target"),
    "item": ("item", "itemid", "product", "productid", "productcode", "style", "styleid"),
    "split": ("split", "subset", "set", "partition"),
    "variant": ("variant",),
    "a": ("a", "patha", "imagea", "filea", "apath", "query"),
    "b": ("b", "pathb", "imageb", "fileb", "bpath", "match"),
}
_NEEDS = "a path column with a label or item column, or the columns A and B"


def read_tables(listing: Listing, settings: IndexSettings, kind: LabelKind) -> Reading | None:
    if settings.table:
        if not (listing.root / settings.table).is_file():
            raise PipelineError(
                f"index.table: {listing.root / settings.table} does not exist. "
                "Give its path from the image folder."
            )
        names = [settings.table]
    else:
        names = [n for n in listing.files if "/" not in n and n.lower().endswith(TABLE_SUFFIXES)]
    tables, refusal = {}, None
    for name in names:
        try:
            tables[name] = _read(listing, name, settings, kind)
        except NoHeader as error:
            refusal = error
    if refusal and not tables:
        raise refusal
    if not tables:
        return None
    splits = {name: split_named(name.rpartition(".")[0]) for name in tables}
    if len(tables) > 1 and not all(splits.values()):
        raise PipelineError(
            f"{listing.root} has several tables of images: {', '.join(tables)}. "
            "Name the right one in index.table."
        )
    finder, entries, pairs = Finder(listing), [], []
    for name, table in tables.items():
        for line, row in table.rows:
            place = f"{listing.root / name}, line {line}"
            split = _split(row.get("split", ""), place) or splits[name]
            if "path" in row:
                entries.append(_entry(row, split, place, finder, kind))
            elif row["a"] and row["b"]:
                pairs.append((finder.find(row["a"]), finder.find(row["b"]), split))
            else:
                raise PipelineError(f"{place} has only half of a pair. Fill in both A and B.")
    what = "the table of pairs" if pairs else "the table"
    return Reading(entries + _items(pairs), f"{what} {', '.join(tables)}", list(tables))


def _read(listing: Listing, name: str, settings: IndexSettings, kind: LabelKind) -> Table:
    spellings = dict(_SPELLINGS)
    for column, header in settings.columns.items():
        if column == "label":
            spellings["item"] = ()
        chosen = header_name(header)
        spellings = {key: tuple(set(names) - {chosen}) for key, names in spellings.items()}
        spellings["class" if column == "label" else column] = (chosen,)

    def is_header(columns: set[str]) -> bool:
        return ("path" in columns and bool({"class", "item"} & columns)) or {"a", "b"} <= columns

    return read_table(listing.root / name, spellings, is_header, _NEEDS, settings.encoding)


def _split(written: str, place: str) -> str:
    if written and not split_named(written):
        raise PipelineError(
            f"{place}: {written!r} is not a split. Write train, val or test, or leave it empty."
        )
    return split_named(written)


def _entry(row: dict[str, str], split: str, place: str, finder: Finder, kind: LabelKind) -> Entry:
    if not row["path"]:
        raise PipelineError(f"{place} has no path. Fill it in or delete the row.")
    file = finder.find(row["path"], split)
    label = next(row[column] for column in (kind, "class", "item") if column in row)
    entry = Entry(file, composed(label), split, composed(row.get("variant", "")))
    return entry if label else entry.set_aside("unlabelled", "its row in the table has no label")


def _items(pairs: list[tuple[str, str, str]]) -> list[Entry]:
    """Pairs that share an image form one item, named after the first of its files."""
    partners = defaultdict(list)
    entries: dict[str, Entry] = {}
    for a, b, split in pairs:
        partners[a].append(b)
        partners[b].append(a)
        for file, role in ((a, "A"), (b, "B")):
            entry = entries.setdefault(file, Entry(file, split=split, role=role))
            entry.role = min(entry.role, role)  # an image in both columns is a query
            if split == "train" or not entry.split:
                entry.split = split
    for first in sorted(entries, key=composed):
        waiting = [first]
        while waiting:
            if not (entry := entries[waiting.pop()]).label:
                entry.label = composed(first)
                waiting += partners[entry.file]
    return list(entries.values())
