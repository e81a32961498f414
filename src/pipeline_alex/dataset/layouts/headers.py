"""Which column of a table means what."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from pipeline_alex.dataset.layouts.places import place_named
from pipeline_alex.dataset.layouts.reading import LabelKind
from pipeline_alex.dataset.layouts.spellings import is_no_value
from pipeline_alex.dataset.tables import HEAD_ROWS, Column, Table, header_key
from pipeline_alex.errors import PipelineError

Keys = tuple[str, ...]
USE_TAG = "For several labels on an image, use --task tag."
PATHS = (
    *("path", "file", "filename", "filepath", "photo", "picture"),
    *("image", "img", "imagepath", "imgpath", "imagefile", "imagename", "imageid"),
    *("images", "photos", "fname", "imgname", "imgid", "imageurl", "imageurls", "imagelink"),
    *("imgurl", "photourl", "imagesrc", "imagefilename", "relativepath", "url"),
)
PAIR = (
    ("a", "patha", "imagea", "filea", "apath", "query", "imagepairname1"),
    ("b", "pathb", "imageb", "fileb", "bpath", "match", "imagepairname2"),
)
ITEMS = ("item", "itemid", "product", "productid", "productcode", "style", "styleid")
_MORE_ITEMS = (
    *("labelgroup", "itemgroupid", "individualid", "identity", "personid", "pid", "vehicleid"),
    *("parentsku", "handle", "landmarkid", "instanceid"),
)
_LABELS = ("label", "labels", "class", "classname", "target")
_MORE_LABELS = ("classid", "labelid", "labelname", "classlabel", "classes")
CATEGORIES = ("category", "categoryid", "categoryname", "categorylabel", "producttype")
_KINDS = ("type", "breed", "species", "diagnosis", "choice")
# The first of these that a table has is its label.
_LABEL_ORDER: dict[LabelKind, tuple[Keys, ...]] = {
    "item": (ITEMS, _LABELS, _MORE_ITEMS, _MORE_LABELS, ("sku",), CATEGORIES[:1], CATEGORIES[1:]),
    "class": (_LABELS, CATEGORIES[:1], _MORE_LABELS, CATEGORIES[1:], ITEMS, _KINDS, _MORE_ITEMS),
}
PRODUCTS = (*ITEMS, *_MORE_ITEMS, "sku")
LABELS = frozenset(key for order in _LABEL_ORDER.values() for keys in order for key in keys)
# Headers that are never guessed to be a label.
NO_LABEL = re.compile("description|notes?|comments?|annotator|width|height|.*(price|date|edat|url)")
_SPLITS = ("split", "subset", "set", "partition")
# A flag column's split where it is true, and where it is false.
_FLAG_SIDES = {"val": ("val", "train"), "test": ("test", "train"), "train": ("train", "test")}
_FLAG_HEADER = re.compile("(?:is|in|used?|for)*(.+?)(?:set|split|flag|img|image|data)?")
_TRUTH = {
    **dict.fromkeys(("true", "yes", "y", "t", "x", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "no", "n", "f", "", "falsch", "faux", "falso"), False),
}


@lru_cache(256)
def _truth(cell: str) -> bool | None:
    try:
        return (
            False if is_no_value(cell, "tag") else {1.0: True, 0: False, -1: False}.get(float(cell))
        )
    except ValueError:
        return _TRUTH.get(cell.lower())


def is_true(cell: str) -> bool:
    return bool(_truth(cell))


def is_flag(column: Column) -> bool:
    return all(_truth(cell) is not None for cell in column.values)


def _flag_sides(column: Column) -> tuple[str, str] | None:
    """For a header such as `is_valid` or `use_for_training`."""
    found = _FLAG_HEADER.fullmatch(column.key)
    return _FLAG_SIDES.get(place_named(found[1]).split) if found else None


def is_split_column(cells: list[str]) -> bool:
    found = set(cells) - {""}
    return 0 < len(found) < 10 and all(place_named(cell).is_marked for cell in found)


def same_partition(a: Sequence[str], b: Sequence[str]) -> bool:
    return len(set(a)) == len(set(b)) == len(set(zip(a, b, strict=True)))


@dataclass
class Chooser:
    """Gives out a table's columns, each once. Those that are left travel with the images."""

    table: Table
    named: dict[str, str | list[str] | None]  # index.columns
    taken: dict[str, list[Column]] = field(default_factory=dict)  # by meaning

    @property
    def left(self) -> list[Column]:
        taken = [column for columns in self.taken.values() for column in columns]
        return [column for column in self.table.columns if column not in taken and column.key]

    def asked_for(self, meaning: str) -> list[Column]:
        """The columns that the settings name, if this table has them all."""
        names = self.named.get(meaning) or []
        found = [self._headed(name) for name in ([names] if isinstance(names, str) else names)]
        return [column for column in found if column] if all(found) else []

    def take(self, meaning: str, *columns: Column) -> list[Column]:
        if columns:
            self.taken[meaning] = list(columns)
        return list(columns)

    def one(
        self, meaning: str, *orders: Keys, fits: Callable[[Column], bool] = lambda _: True
    ) -> Column | None:
        """The column that the settings name, or else the one with the likeliest header."""
        if meaning in self.named:
            return next(iter(self.take(meaning, *self.asked_for(meaning))), None)
        free = self.free()
        for keys in orders:
            if found := [column for column in free if column.key in keys and fits(column)]:
                return self.take(meaning, self._plainly_best(meaning, found))[0]
        return None

    def free(self) -> list[Column]:
        named = [c for meaning in self.named if meaning != "group" for c in self.asked_for(meaning)]
        return [column for column in self.left if column not in named]

    def label(self, kind: LabelKind, *, row_is_photo: bool) -> Column | None:
        def fits(column: Column) -> bool:  # a code of each photo's own labels nothing
            distinct = len(column.distinct())
            is_code = row_is_photo and column.key == "sku" and distinct == len(column.values)
            return distinct > 0 and not is_code

        if len(found := self.asked_for("label")) > 1:
            if all(map(is_flag, found)):
                return None
            raise PipelineError(f"index.columns.label names {len(found)} columns. {USE_TAG}")
        # One that is yet to be filled in is still the label.
        return self.one("label", *_LABEL_ORDER[kind], fits=fits) or self.one("label", _LABELS)

    def one_hot_columns(self) -> list[Column]:
        """A lone `train` among them is a class, but with `test` it is a split."""
        if "label" in self.named:
            return self.asked_for("label")
        flags = [c for c in self.free() if is_flag(c) and any(c.values)]
        marks = [c for c in flags if _flag_sides(c) or c.key in ("isquery", "isgallery", "iscrowd")]
        if [column.key for column in marks] != ["train"]:
            flags = [column for column in flags if column not in marks]
        if len(flags) < 2:
            return []
        for column in self.free():  # one stray cell must not cost a whole class
            stray = [row for row, cell in enumerate(column.values) if _truth(cell) is None]
            is_alike = sum(cell[:1] == "0" and _truth(cell) is False for cell in column.values)
            if 0 < len(stray) <= max(1, is_alike / 20) < is_alike:
                raise PipelineError(
                    f"{self.table.place(stray[0])}: {column.values[stray[0]]!r} in {column.name!r} "
                    "is neither 0 nor 1. Mend it, or list the right columns in index.columns.label."
                )
        return flags

    def one_hot(self) -> list[str] | None:
        """The label of each row, from columns of which one is true."""
        flags = self.one_hot_columns()
        truths = zip(*(map(is_true, column.values) for column in flags), strict=True)
        names = [[c.name for c, true in zip(flags, row, strict=True) if true] for row in truths]
        if not any(names):
            return None
        self.take("label", *flags)
        several = [row for row, found in enumerate(names) if len(found) > 1]
        if len(several) > len(names) / 10:
            raise PipelineError(
                f"{self.table.place(several[0])} has several labels "
                f"({', '.join(names[several[0]])}), like {len(several) - 1:,} more rows. "
                f"{USE_TAG} Or name one column in index.columns.label."
            )
        unlabelled = ("unlabeled", "unlabelled")
        return [n[0] if len(n) == 1 and n[0].lower() not in unlabelled else "" for n in names]

    def possible_labels(self) -> list[Column]:
        """Under any header: the columns whose values repeat."""
        free = [
            c for c in self.free() if "label" not in self.named and not NO_LABEL.fullmatch(c.key)
        ]
        return [c for c in free if 1 < len(c.distinct()) < sum(map(bool, c.values))]

    def only_possible_label(self) -> Column | None:
        found = self.possible_labels()
        if found and all(same_partition(found[0].values, column.values) for column in found):
            return self.take("label", found[0])[0]
        return None

    def holding(self, labels: Collection[str]) -> Column | None:
        """Under any header: a column of labels that are known from elsewhere."""
        for column in [] if "label" in self.named else self.free():
            found = column.distinct()
            if len(found) > 1 and all(cell in labels and not cell.isdigit() for cell in found):
                return self.take("label", column)[0]
        return None

    def split_cells(self) -> list[str] | None:
        """Each row's split or role, as a word."""
        column = self.one("split", _SPLITS, fits=lambda c: is_split_column(c.values))
        if column is None and "split" not in self.named:
            found = [c for c in self.free() if is_split_column(c.values) and len(c.distinct()) > 1]
            column = self.take("split", found[0])[0] if found else self.one("split", _SPLITS)
        if column is None:
            return self._flagged_splits()
        if column.key == "partition" and column.distinct() <= {"0", "1", "2"}:
            return [cell and ("train", "val", "test")[int(cell)] for cell in column.values]
        sides = _flag_sides(column) or _FLAG_SIDES.get(place_named(column.name).split)
        if sides and is_flag(column):  # named in the settings
            return [sides[not is_true(cell)] for cell in column.values]
        return column.values

    def _flagged_splits(self) -> list[str] | None:
        flags = {}
        for column in [] if "split" in self.named else self.free():
            if (sides := _flag_sides(column)) and is_flag(column):
                share = sum(map(is_true, column.values)) / (len(column.values) or 1)
                # Where most rows are "valid", it means something else.
                if share > 0 and (sides[0] != "val" or share <= 0.5):
                    flags[column] = sides
        if not self.take("split", *flags):
            return None
        rest = next(iter(flags.values()))[1] if len(flags) == 1 else "train"
        return [
            next((sides[0] for c, sides in flags.items() if is_true(c.values[row])), rest)
            for row in range(len(self.table.lines))
        ]

    def role_cells(self) -> list[str] | None:
        """Each row's role, or "" if it has none or both."""
        column = self.one(
            "role",
            ("role",),
            fits=lambda c: any(place_named(cell).is_marked for cell in c.values[:HEAD_ROWS]),
        )
        if column and not is_flag(column):
            return column.values
        asks = column or self.one("role", ("isquery", "query"), fits=is_flag)
        if asks is None:
            return None
        answers = next((c for c in self.free() if c.key in ("isgallery", "gallery")), None)
        if answers is None:
            return [cell and ("query" if is_true(cell) else "gallery") for cell in asks.values]
        self.take("role", asks, answers)
        roles = {(True, False): "query", (False, True): "gallery"}
        pairs = zip(map(is_true, asks.values), map(is_true, answers.values), strict=True)
        return [roles.get(pair, "") for pair in pairs]

    def _headed(self, name: str) -> Column | None:
        exact = (column for column in self.table.columns if column.name == name)
        return next(exact, None) or self.table.named(header_key(name))

    def _plainly_best(self, meaning: str, found: list[Column]) -> Column:
        """One of several, if the others are constant or say the same. Names beat numbers."""
        found = [column for column in found if len(column.distinct()) > 1] or found
        for other in found[1:]:
            if not same_partition(found[0].values, other.values) or len(other.distinct()) < 2:
                raise self.ambiguous(meaning, found[0], other)
        return min(found, key=lambda column: all(cell.isdigit() for cell in column.distinct()))

    def ambiguous(self, meaning: str, first: Column, second: Column) -> PipelineError:
        return PipelineError(
            f"{self.table.path}: both {first.name!r} and {second.name!r} could be the {meaning} "
            f"column. Rename one, or name the right one in index.columns.{meaning}."
        )
