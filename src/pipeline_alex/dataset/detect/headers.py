"""Which columns give the images, their splits and their boxes."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pipeline_alex.config.schema import BOXES, Meaning, Named, listed
from pipeline_alex.dataset.layouts.boxes import are_normalised, box_numbers, split_numbers
from pipeline_alex.dataset.layouts.columns import (
    PAIR_HEADERS,
    PATH_HEADERS,
    HeaderKeys,
    flag_splits,
    is_flag,
    is_split_column,
    is_true,
    same_partition,
)
from pipeline_alex.dataset.layouts.finder import ImageFinder, is_url, looks_like_image
from pipeline_alex.dataset.layouts.path_info import parse_name, words
from pipeline_alex.dataset.setting_question import SettingOption, SettingQuestion, SettingValue
from pipeline_alex.dataset.tables import HEAD_ROWS, Table, TableColumn, header_key
from pipeline_alex.dataset.walk import has_image_suffix

_SPLITS = ("split", "subset", "set", "partition")
_FOLDS = ("fold", "kfold", "foldid", "cvfold")
_IDS = ("imageid", "imgid", "photoid", "id")
_PHOTO = re.compile(r"image|img|photo|picture|bild|foto|immagin|afbeelding|gallery|media|pic\d")
_VIEWS = frozenset({"front", "back", "rear", "side", "left", "right", "detail", "main", "packshot"})
_NO_PHOTO = re.compile(
    "mask|thumb|swatch|logo|icon|chart|guide|small|seg|depth|annot|label|video|banner|preview"
)
_BOX_HEADERS: dict[Meaning, tuple[str, ...]] = {
    "corners": ("xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom"),
    "box": ("x y w h", "x y width height", "left top width height", "xmin ymin w h", "x1 y1 w h"),
    "centre": ("xcenter ycenter width height", "xcenter ycenter w h", "cx cy w h"),
}
_BOX_PREFIX = re.compile("^(boundingbox|bbox|box|roi|bb|crop)")
_BOX_HINTS = {
    "box": "the top left corner, then width and height",
    "corners": "two corners",
    "centre": "the centre, then width and height, as in YOLO",
}
_EXAMPLES = 3


class ColumnChooser:
    """Assigns a meaning to a table's columns, each at most once.

    `asked` holds the user's own `index.columns`, and `named` the assignment so far.
    """

    def __init__(self, table: Table, asked: Named) -> None:
        self.table, self.asked = table, asked
        self.named: Named = {
            meaning: names
            for meaning, names in asked.items()
            if all(map(table.by_header, listed(names)))
        }

    def columns(self, meaning: Meaning) -> list[TableColumn]:
        return [c for name in listed(self.named.get(meaning)) if (c := self.table.by_header(name))]

    def free(self) -> list[TableColumn]:
        taken = [c for m in self.named if m not in ("group", "id") for c in self.columns(m)]
        return [column for column in self.table.columns if column.key and column not in taken]

    def take(self, meaning: Meaning, columns: Sequence[TableColumn]) -> None:
        if columns:
            self.named[meaning] = headers_of(columns)

    def one(
        self,
        meaning: Meaning,
        *orders: HeaderKeys,
        fits: Callable[[TableColumn], bool] = lambda _: True,
    ) -> TableColumn | None:
        """The column that the settings name, or else the one with the likeliest header."""
        if meaning not in self.asked and meaning not in self.named:
            free = self.free()
            for keys in orders:
                found = [c for c in free if c.key in keys and fits(c)]
                found = found or [c for c in free if bare_key(c) in keys and fits(c)]
                if found:
                    self.take(meaning, [self._clear_winner(meaning, found)])
                    break
        return next(iter(self.columns(meaning)), None)

    def _clear_winner(self, meaning: Meaning, found: list[TableColumn]) -> TableColumn:
        """One of several, if the others are constant or say the same. Names beat numbers."""
        found = [column for column in found if len(column.distinct()) > 1] or found
        for other in found[1:]:
            if not same_partition(found[0].values, other.values) or len(other.distinct()) < 2:
                raise self.ambiguous(meaning, found)
        return min(found, key=lambda column: all(cell.isdigit() for cell in column.distinct()))

    def ambiguous(self, meaning: Meaning, found: Sequence[TableColumn]) -> SettingQuestion:
        return SettingQuestion(
            f"{self.table.path}: both {found[0].name!r} and {found[1].name!r} could be the "
            f"{meaning} column.",
            [option(meaning, column) for column in found],
            takes_several=meaning == "path",
        )


def headers_of(columns: Sequence[TableColumn]) -> str | list[str]:
    return columns[0].name if len(columns) == 1 else [column.name for column in columns]


def bare_key(column: TableColumn) -> str:
    """`tags` of `Tags (x,y,z...)`, and of the nested `data.tags` and `tags.name`."""
    name = column.name.removesuffix(".name")
    return header_key(re.sub(r"[(\[].*|^([\w-]+\.)+(?=[^\W\d])", "", name))


def examples(column: TableColumn) -> str:
    distinct = [cell for cell in dict.fromkeys(column.values) if cell]
    shown = [repr(cell if len(cell) <= 24 else f"{cell[:23]}…") for cell in distinct[:_EXAMPLES]]
    more = f" and {len(distinct) - _EXAMPLES:,} more" if len(distinct) > _EXAMPLES else ""
    return ", ".join(shown) + more or "blank"


def option(meaning: Meaning, column: TableColumn) -> SettingOption:
    return SettingOption(f"index.columns.{meaning}", column.name, examples(column))


class _PathScore(NamedTuple):
    """How likely a column is to name the images. Earlier fields count first."""

    files_found: int
    has_image_names: bool = False
    may_be_photos: bool = False  # rather than masks, swatches or thumbnails
    has_path_header: bool = False


def choose_images(chooser: ColumnChooser, finder: ImageFinder, base: str, split: str) -> bool:
    """The columns that name the images, or the two of a table of pairs."""
    if "path" in chooser.asked:
        return bool(chooser.columns("path"))
    free = chooser.free()
    path_headed = [column for column in free if bare_key(column) in PATH_HEADERS]
    if not path_headed:
        if chooser.one("a", PAIR_HEADERS[0]) and chooser.one("b", PAIR_HEADERS[1]):
            chooser.one("label", ("label", "target", "same", "issame"), fits=is_flag)
            return True
        chooser.named = ColumnChooser(chooser.table, chooser.asked).named
    cells = {c: [(finder.images_in(v) or [""])[0] for v in c.values[:HEAD_ROWS]] for c in free}
    resolved = {}
    for column in free:
        files = finder.find_all(((cell, split) for cell in cells[column] if cell), base)
        resolved[column] = [files.get((cell, split)) for cell in cells[column]]

    def score(column: TableColumn) -> _PathScore:
        files, filled = set(resolved[column]) - {None}, [cell for cell in cells[column] if cell]
        is_written_out = any(map(_is_image_name, filled))
        has_telling_header = column in path_headed or _is_photo_header(column)
        if column not in path_headed and not is_written_out:
            # Small numbers, such as labels or prices, may be files' names by chance.
            is_chance = len(files) < len(cells[column]) / 2 or any(
                any(resolved[c]) for c in path_headed
            )
            return _PathScore(
                files_found=0 if is_chance else len(files),
                has_path_header=has_telling_header and any(map(is_url, filled)),
            )
        return _PathScore(
            files_found=len(files),
            has_image_names=is_written_out,
            may_be_photos=not _NO_PHOTO.search(column.key),
            has_path_header=column in path_headed,
        )

    scores = {column: score(column) for column in free}
    if not any(map(any, scores.values())):
        return False
    best, *others = sorted(free, key=scores.__getitem__, reverse=True)
    # A product's other photos may have columns of their own.
    paths = [best]
    for other in others:
        is_alike = any(resolved[other]) == any(resolved[best])
        is_repeat = any(
            cells[other] == cells[c] or (any(resolved[other]) and resolved[other] == resolved[c])
            for c in paths
        )
        names_images = any(map(looks_like_image, cells[other])) or (
            any(resolved[other]) and _is_photo_header(other) and bool(finder.aliases)
        )
        if _is_numbered_like(other, best) and (names_images or not any(cells[other])):
            paths.append(other)
        elif is_repeat or not is_alike or not names_images or _NO_PHOTO.search(other.key):
            continue
        elif _is_photo_header(other) and _is_photo_header(best):
            paths.append(other)
        elif scores[other] == scores[best]:
            both = SettingOption(
                "index.columns.path", [best.name, other.name], "if both show the product"
            )
            question = chooser.ambiguous("path", [best, other])
            raise SettingQuestion(question.text, [both, *question.options], takes_several=True)
    chooser.take("path", [column for column in free if column in paths])
    return True


def _is_image_name(cell: str) -> bool:
    return has_image_suffix(cell.partition("?")[0] if is_url(cell) else cell)


def _is_photo_header(column: TableColumn) -> bool:
    return bool(_PHOTO.search(column.key) or _VIEWS.intersection(words(column.name)))


def _is_numbered_like(column: TableColumn, first: TableColumn) -> bool:
    return re.sub(r"\d", "", column.key) == re.sub(r"\d", "", first.key) != ""


def choose_splits(chooser: ColumnChooser) -> None:
    """The columns of splits, roles and folds."""
    chooser.one("split", _SPLITS, fits=lambda column: is_split_column(column.values))
    if "split" not in chooser.asked and "split" not in chooser.named:
        free = chooser.free()
        by_values = [c for c in free if is_split_column(c.values) and len(c.distinct()) > 1]
        chooser.take("split", by_values[:1])
        if not chooser.one("split", _SPLITS):
            chooser.take("split", list(filter(_is_split_flag, free)))

    def names_roles(column: TableColumn) -> bool:
        return any(parse_name(cell).has_split_or_role for cell in column.values[:HEAD_ROWS])

    chooser.one("role", ("role",), fits=names_roles)
    role = chooser.one("role", ("isquery", "query"), fits=is_flag)
    if role and is_flag(role) and len(chooser.columns("role")) == 1:
        galleries = [c for c in chooser.free() if c.key in ("isgallery", "gallery")]
        chooser.take("role", [role, *galleries[:1]])
    if "split" not in chooser.asked and "split" not in chooser.named:
        chooser.one("fold", _FOLDS)


def _is_split_flag(column: TableColumn) -> bool:
    if not ((sides := flag_splits(column)) and is_flag(column)):
        return False
    share = sum(map(is_true, column.values)) / (len(column.values) or 1)
    return share > 0 and (sides[0] != "val" or share <= 0.5)  # or else "valid" means another thing


def own_ids(chooser: ColumnChooser) -> TableColumn | None:
    """A column by which other tables may name this one's images."""
    found = (c for key in _IDS for c in chooser.free() if c.key == key)
    return next((c for c in found if len(c.distinct()) == len(c.values)), None)


def box_columns(columns: list[TableColumn]) -> tuple[list[TableColumn], Meaning | None]:
    """With None for their form, where the headers do not tell it."""
    # `bbox_width` comes before `width`, which may be the image's.
    columns = sorted(columns, key=lambda column: bool(_BOX_PREFIX.match(column.key)))
    by_key = {_BOX_PREFIX.sub("", column.key): column for column in columns}
    for form, spellings in _BOX_HEADERS.items():
        for keys in map(str.split, spellings):
            if all(key in by_key for key in keys):
                return [by_key[key] for key in keys], form
    whole = by_key.get("") or by_key.get("xywh")
    if (
        whole
        and (cells := whole.distinct())
        and all(len(split_numbers(cell)) == 4 for cell in cells)
    ):
        return [whole], "box" if "xywh" in whole.key else None
    return [], None


def choose_box(chooser: ColumnChooser) -> None:
    if chooser.asked.keys() & set(BOXES):
        return
    found, form = box_columns(chooser.free())
    if not found:
        return
    numbers = [sides for sides in box_numbers(found, chooser.table) if sides]
    forms: list[Meaning] = [form or "box"]
    if form is None and len(numbers) > 1 and all(s[2] > s[0] and s[3] > s[1] for s in numbers):
        forms.insert(0, "corners")
    is_plain_x = len(found) == 1 or _BOX_PREFIX.sub("", found[0].key) == "x"
    if numbers and is_plain_x and are_normalised(numbers):
        could_be_centred = all(s[0] > s[2] / 2 - 0.01 and s[1] > s[3] / 2 - 0.01 for s in numbers)
        forms.insert(0 if could_be_centred else len(forms), "centre")
    if len(forms) > 1:
        value: SettingValue = headers_of(found)
        raise SettingQuestion(
            f"{chooser.table.path}: a box such as {' '.join(f'{n:g}' for n in numbers[0])} can be "
            "read in more than one way.",
            [SettingOption(f"index.columns.{each}", value, _BOX_HINTS[each]) for each in forms],
        )
    chooser.take(forms[0], found)
