"""The columns that `index.columns` names, the usual headers, and cells that hold booleans."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from pipeline_alex.config.schema import Meaning, Named, listed
from pipeline_alex.dataset.layouts.cell_values import is_missing
from pipeline_alex.dataset.layouts.path_info import parse_name
from pipeline_alex.dataset.tables import Table, TableColumn
from pipeline_alex.errors import PipelineError

HeaderKeys = tuple[str, ...]
PATH_HEADERS = (
    *("path", "file", "filename", "filepath", "photo", "picture"),
    *("image", "img", "imagepath", "imgpath", "imagefile", "imagename", "imageid"),
    *("images", "photos", "fname", "imgname", "imgid", "imageurl", "imageurls", "imagelink"),
    *("imgurl", "photourl", "imagesrc", "imagefilename", "relativepath", "url"),
)
PAIR_HEADERS = (
    ("a", "patha", "imagea", "filea", "apath", "query", "imagepairname1"),
    ("b", "pathb", "imageb", "fileb", "bpath", "match", "imagepairname2"),
)
ITEM_HEADERS = ("item", "itemid", "product", "productid", "productcode", "style", "styleid")
MORE_ITEM_HEADERS = (
    *("labelgroup", "itemgroupid", "individualid", "identity", "personid", "pid", "vehicleid"),
    *("parentsku", "handle", "handleid", "landmarkid", "instanceid", "mainnumber"),
)
PRODUCT_HEADERS = (*ITEM_HEADERS, *MORE_ITEM_HEADERS, "sku", "lesionid", "patientid")
CATEGORY_HEADERS = ("category", "categoryid", "categoryname", "categorylabel", "producttype")
# A flag column's split where it is true, and where it is false.
_FLAG_SPLITS = {"val": ("val", "train"), "test": ("test", "train"), "train": ("train", "test")}
_FLAG_HEADER = re.compile("(?:is|in|used?|for)*(.+?)(?:set|split|flag|img|image|data)?")
_YES = ("true", "yes", "y", "t", "x", "✓", "✔", "wahr", "vrai", "verdadero", "ja", "oui")
_NO = ("false", "no", "n", "f", "", "falsch", "faux", "falso", "nein", "non")
_TRUTH = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
_VECTOR_PART = re.compile(r"[^\s,;|\[\]()]+")


@dataclass
class ColumnMap:
    """A table's columns by their meaning: path, label, split and so on."""

    table: Table
    named: Named

    def all(self, meaning: Meaning) -> list[TableColumn]:
        found = []
        for name in listed(self.named.get(meaning)):
            if (column := self.table.by_header(name)) is None:
                raise no_column(meaning, name, str(self.table.path), [self.table])
            found.append(column)
        return found

    def one(self, meaning: Meaning) -> TableColumn | None:
        return next(iter(self.all(meaning)), None)

    @property
    def others(self) -> list[TableColumn]:
        """The metadata columns, which are kept with each image."""
        taken = [c for m in self.named if m not in ("group", "id") for c in self.all(m)]
        return [column for column in self.table.columns if column not in taken and column.key]

    def group(self) -> TableColumn | None:
        """Unless the settings say otherwise, a product's photos stay together."""
        if "group" in self.named:
            return self.one("group")
        found = (column for key in PRODUCT_HEADERS for column in self.others if column.key == key)
        return next(filter(has_repeats, found), None)

    def split_cells(self) -> list[str] | None:
        """Each row's split or role, from a column of words or from flags such as `is_valid`."""
        columns = self.all("split")
        if not columns:
            return None
        first = columns[0]
        if first.key == "partition" and first.distinct() <= {"0", "1", "2"}:  # as in CelebA
            return [cell and ("train", "val", "test")[int(cell)] for cell in first.values]
        flags, if_false = [], "train"
        for column in columns:
            sides = flag_splits(column) or _FLAG_SPLITS.get(parse_name(column.name).split)
            if sides and is_flag(column):
                if_true, if_false = sides
                flags.append((column.values, if_true))
        if not flags:
            return first.values
        default = if_false if len(flags) == 1 else "train"
        return [
            next((split for cells, split in flags if is_true(cells[row])), default)
            for row in range(len(self.table.lines))
        ]

    def role_cells(self) -> list[str] | None:
        """Each row's role, or "" if it has none or both."""
        if not (found := self.all("role")):
            return None
        if not is_flag(found[0]):
            return found[0].values
        if len(found) == 1:
            return [cell and ("query" if is_true(cell) else "gallery") for cell in found[0].values]
        roles = {(True, False): "query", (False, True): "gallery"}
        pairs = zip(map(is_true, found[0].values), map(is_true, found[1].values), strict=True)
        return [roles.get(pair, "") for pair in pairs]


def no_column(meaning: str, name: str, place: str, tables: Sequence[Table]) -> PipelineError:
    headers = ", ".join({c.name: 0 for table in tables for c in table.columns if c.name})
    return PipelineError(
        f"index.columns.{meaning} is {name!r}, but {place} has no such column. "
        f"Restore it, or choose from {headers}."
    )


@lru_cache(256)
def parse_flag(cell: str) -> bool | None:
    """None if the cell is no boolean. Blanks, missing values and -1 are false."""
    if is_missing(cell):
        return False
    try:
        return {1.0: True, 0: False, -1: False}.get(float(cell))
    except ValueError:
        return _TRUTH.get(cell.lower())


def is_true(cell: str) -> bool:
    return bool(parse_flag(cell))


def is_flag(column: TableColumn) -> bool:
    return all(parse_flag(cell) is not None for cell in column.values)


def flag_splits(column: TableColumn) -> tuple[str, str] | None:
    """The split where a flag such as `is_valid` is true, and the split where it is false."""
    found = _FLAG_HEADER.fullmatch(column.key)
    return _FLAG_SPLITS.get(parse_name(found[1]).split) if found else None


def is_split_column(cells: list[str]) -> bool:
    found = set(cells) - {""}
    return 0 < len(found) < 10 and all(parse_name(cell).has_split_or_role for cell in found)


def has_repeats(column: TableColumn) -> bool:
    return 1 < len(column.distinct()) < sum(map(bool, column.values))


def same_partition(a: Sequence[str], b: Sequence[str]) -> bool:
    """Whether two labellings group the rows alike, whatever they call the groups."""
    return len(set(a)) == len(set(b)) == len(set(zip(a, b, strict=True)))


def is_bit_string(column: TableColumn) -> bool:
    """Whether the cells are vectors such as `101`. The tags 1, 10 and 11 are not."""
    cells = column.distinct()
    is_wide = any(cell[2:] or cell.startswith(("00", "01")) for cell in cells)
    return is_wide and not any(cell.strip("01") for cell in cells)


def vector_columns(column: TableColumn, *, of_tags: bool = False) -> list[TableColumn]:
    """A column for each position, if every cell is a binary vector, such as `1 0 1`."""
    split = list if of_tags and is_bit_string(column) else _VECTOR_PART.findall
    vectors: dict[str, list[str]] = {}
    width = 0
    for cell in column.distinct():
        vectors[cell] = parts = split(cell)
        width = width or len(parts)
        if (
            len(parts) != width
            or width < 2
            or any(p.isalpha() or parse_flag(p) is None for p in parts)
        ):
            return []
    return [
        TableColumn(str(position), [cell and vectors[cell][position] for cell in column.values])
        for position in range(width)
    ]
