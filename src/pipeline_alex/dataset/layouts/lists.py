"""List files, with an image on each line, as tables."""

import csv
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from pipeline_alex.dataset.layouts.columns import (
    PAIR_HEADERS,
    PATH_HEADERS,
    is_flag,
    is_split_column,
    is_true,
    vector_columns,
)
from pipeline_alex.dataset.layouts.path_info import split_named, words
from pipeline_alex.dataset.table_formats import clean
from pipeline_alex.dataset.tables import HEAD_ROWS, Table, TableColumn, header_key, table_text
from pipeline_alex.dataset.walk import IMAGE_SUFFIXES, has_image_suffix

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# Paths may hold spaces, so a path ends at its suffix, or failing that before the last columns.
_SPACED_PATH = (
    re.compile(r'"([^"]+)"([\s,;].*|)'),
    re.compile(rf"(.+?(?:{_SUFFIX}))(?!.*(?:{_SUFFIX})\s)([\s,;].*|)", re.IGNORECASE),
    re.compile(rf"(?!.*(?:{_SUFFIX})$)(.+?)(\s+-?\d++(?:\s+[-\d.]++)*+)", re.IGNORECASE),
)
_PLAIN_PATH = (re.compile(r"([^\s,;]+)(.*)"),)
_TWO_CELLS = re.compile(r"[,;\t ](/|\w+://)")
_GAP = re.compile(r"[\s,;]+")
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")
_MOST_LEADING, _LONGEST_LINE, _LONGEST_PATH = 3, 1 << 16, 1024

Form = tuple[int, tuple[re.Pattern[str], ...]]  # the cells before the path, and how the path ends


def read_list(
    path: Path,
    count_found: Callable[[list[str]], tuple[int, int]],
    encoding: str | None,
    *,
    head: bool,
    as_tags: bool = False,
) -> Table:
    """Without a header, the path's position is the one at which most files are found."""
    text = table_text(path, encoding, head=head)
    lines = {
        number: line[:_LONGEST_LINE]
        for number, line in enumerate(map(str.strip, text.split("\n")), 1)
        if line.strip(",;") and not line.startswith("# ")
    }
    if len(lines) > 1:
        first, second = islice(lines, 2)
        if lines[first].isdigit() and not lines[second].isdigit():
            del lines[first]  # a count of the lines
    numbers, rows = list(lines), list(lines.values())
    if head:
        numbers, rows = numbers[:HEAD_ROWS], rows[:HEAD_ROWS]
    if rows and (header := _header(rows[0], rows[-1])):
        cells = [_under_header(row, header) for row in rows[1:]]
        columns = [TableColumn(name, [row[n] for row in cells]) for n, name in enumerate(header)]
        return Table(path, columns, numbers[1:])
    forms = [(n, ends) for n in range(_MOST_LEADING + 1) for ends in (_SPACED_PATH, _PLAIN_PATH)]

    def score(form: Form) -> tuple[int, ...]:
        paths = [_parts(row, form)[1] for row in rows[:HEAD_ROWS]]
        return *count_found(paths), -sum(bool(_TWO_CELLS.search(written)) for written in paths)

    form = max(forms, key=score)
    parts = [_parts(row, form) for row in rows]
    leading = [[before[n] for before, _, _ in parts] for n in range(form[0])]
    paths = TableColumn("path", [written for _, written, _ in parts])
    rests = [rest for _, _, rest in parts]
    others = _named(path, leading, _trailing(rests))
    if any(rests) and [column.name for column in others] == ["label"]:
        whole = TableColumn("tags", [rest.strip(" \t,;").replace("\t", "|") for rest in rests])
        if as_tags:
            others = [whole]
        elif _has_one_class_per_row(vector_columns(whole)):
            others = [TableColumn("label", whole.values)]
    return Table(path, [paths, *others], numbers)


def _has_one_class_per_row(flags: list[TableColumn]) -> bool:
    rows = zip(*(column.values for column in flags), strict=True)
    return len(flags) > 2 and all(sum(map(is_true, row)) == 1 for row in rows)


def _header(line: str, last: str) -> list[str] | None:
    cells = line.split()
    if any(has_image_suffix(cell) or _NUMBER.fullmatch(cell) for cell in cells[:2]):
        return None
    flags = last.split()[1:]
    if len(cells) > 1 and len(flags) == len(cells) and is_flag(TableColumn("", flags)):
        return ["path", *cells]  # the names of one-hot columns, as CelebA has them
    known = {*PATH_HEADERS, *PAIR_HEADERS[0][1:], "id"}
    is_header = known & set(map(header_key, cells)) and not has_image_suffix(cells[-1])
    return cells if is_header else None


def _under_header(line: str, header: list[str]) -> list[str]:
    """Spare words belong to the path, if it ends after its column, or else to the last cell."""
    cells, width = line.split(), len(header)
    if len(cells) > width:
        end = next((n for n, cell in enumerate(cells) if has_image_suffix(cell)), 0)
        start = max(
            (n for n in range(min(end + 1, width)) if header_key(header[n]) in PATH_HEADERS),
            default=end,
        )
        cells[start : end + 1] = [" ".join(cells[start : end + 1])]
        cells[width - 1 :] = [" ".join(cells[width - 1 :])]
    return [cell.strip('"') for cell in cells] + [""] * (width - len(cells))


def _parts(line: str, form: Form) -> tuple[list[str], str, str]:
    """The cells before the path, the path, and the rest of the line."""
    leading, patterns = form
    *before, rest = _GAP.split(line, leading) if leading else [line]
    before += [""] * (leading - len(before))
    start, more = rest[:_LONGEST_PATH], rest[_LONGEST_PATH:]
    for pattern in patterns:
        if found := pattern.fullmatch(start):
            return before, found[1], found[2] + more
    return before, rest, ""


def _trailing(rests: list[str]) -> list[list[str]]:
    """The columns after the path. Between spaces, the words of a label stay together."""
    filled = [rest for rest in rests if rest]
    if not filled:
        return []
    separator = next(
        (s for s in "\t,;" if all(rest.lstrip(" ").startswith(s) for rest in filled)), ""
    )
    if separator:
        rows = [_separated_cells(rest, separator) for rest in rests]
    if not separator or all(_NUMBER.fullmatch(_GAP.split(row[0])[0]) for row in rows if row):
        rows = _with_words_joined(
            [_GAP.split(rest.strip(" \t,;")) if rest else [] for rest in rests]
        )
    width = min(8, max(map(len, rows)))
    return [[row[n] if n < len(row) else "" for row in rows] for n in range(width)]


def _separated_cells(text: str, separator: str) -> list[str]:
    cells = next(csv.reader([text.strip()], delimiter=separator), [])
    return [clean(cell) for cell in cells if cell]


def _with_words_joined(rows: list[list[str]]) -> list[list[str]]:
    filled = [row for row in rows if row]
    if all(_NUMBER.fullmatch(row[0]) for row in filled):
        return rows
    after = 0  # the numbers or splits that every line ends with
    while all(len(row) > after + 1 and _is_value(row[-1 - after]) for row in filled):
        after += 1
    joined = [row and [" ".join(row[: len(row) - after]), *row[len(row) - after :]] for row in rows]
    are_notes = len(filled) >= 20 and len({row[0] for row in joined if row}) > 0.9 * len(filled)
    return rows if are_notes else joined


def _is_value(word: str) -> bool:
    return bool(_NUMBER.fullmatch(word) or split_named(word))


def _named(path: Path, leading: list[list[str]], trailing: list[list[str]]) -> list[TableColumn]:
    """Without a header, the label is what follows the path, or else what repeats before it."""
    if split_named(path.stem) and trailing:
        return [TableColumn("label", trailing[0])]
    columns = [TableColumn("id", cells) for cells in leading[:1] if len(set(cells)) == len(cells)]
    leading = leading[len(columns) :]
    if splits := next(filter(is_split_column, leading + trailing), None):
        columns.append(TableColumn("split", splits))
    leading = [cells for cells in leading if not is_split_column(cells)]
    trailing = [cells for cells in trailing if not is_split_column(cells)]
    name_words = set(words(path.stem))
    if len(trailing) == 1 and set(trailing[0]) <= {"0", "1", "2"}:
        if "partition" in name_words:
            return [*columns, TableColumn("partition", trailing[0])]
        if {"split", "train", "test"} <= name_words or name_words == {"split"}:
            return [*columns, TableColumn("is_train", trailing[0])]
    if len(trailing) in (4, 5):  # a box, perhaps with a label before or after it
        is_number = [all(map(_NUMBER.fullmatch, filter(None, cells))) for cells in trailing]
        if sum(is_number) >= 4:
            texts = [cells for cells, number in zip(trailing, is_number, strict=True) if not number]
            ends = [] if len(trailing) == 4 else [trailing[0], trailing[-1]]
            trailing = texts or sorted(ends, key=lambda cells: len(set(cells)))
    return columns + [TableColumn("label", cells) for cells in (trailing or leading)[:1]]
