"""Opening the tables and lists that the settings name."""

import os
import re
from collections import Counter, defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

from pipeline_alex.config.schema import Format, IndexSettings, Named, listed
from pipeline_alex.dataset.layouts.finder import ImageFinder, looks_like_image
from pipeline_alex.dataset.layouts.label_files import read_class_lists, read_label_files, stem_of
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.dataset.layouts.lists import read_list
from pipeline_alex.dataset.layouts.path_info import parse_name
from pipeline_alex.dataset.layouts.table_reader import TableReader, TableSource
from pipeline_alex.dataset.tables import (
    LIST_SUFFIXES,
    HeaderRank,
    NoHeader,
    Table,
    header_key,
    read_table,
)
from pipeline_alex.dataset.walk import NO_STAMP, has_image_suffix
from pipeline_alex.errors import PipelineError

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "(?<![a-z])(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t(ember)?)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?)(?![a-z])"
)
_YEAR, _DAY, _GAP = r"(19|20)\d\d", r"[0-3]?\d(?!\d)", "[-_. ]"
# A date, with any time or serial number after it.
DATE = re.compile(
    rf"(?<!\d)({_YEAR}[01]\d[0-3]\d|{_YEAR}[-_.]([01]\d(?!\d)|\d[-_.]{_DAY})|1\d{{9}}"
    rf"|{_DAY}[-_.]{_DAY}[-_.]{_YEAR}|{_YEAR}{_GAP}{_MONTH}"
    rf"|({_DAY}{_GAP}?)?{_MONTH}{_GAP}?({_DAY},?{_GAP})?{_YEAR})([-_.T ]?\d)*",
    re.IGNORECASE,
)


def read_sources(
    finder: ImageFinder, settings: IndexSettings, schema: LabelSchema
) -> list[TableSource]:
    sources = _open_all(finder, settings, schema)

    def read_all() -> None:
        finder.aliases = {}
        # A table that gives the images ids comes first, since the others may use them.
        for source in sorted(sources, key=lambda source: not source.named.get("id")):
            TableReader(source, finder, settings, schema).read()

    read_all()
    if finder.can_list_folder and not any(source.found for source in sources):
        finder.list_folder()
        read_all()
    sources = without_outdated(sources)
    if not any(source.entries for source in sources):
        raise no_rows(finder.root / sources[0].name)
    return sources


def no_rows(path: Path) -> PipelineError:
    return PipelineError(f"{path} has no row that names an image. Restore it, or export it again.")


def files_named(pattern: str, finder: ImageFinder) -> list[str]:
    if finder.files.get(pattern) == NO_STAMP:
        raise PipelineError(f"{finder.root / pattern} is a link to nothing. Mount its disk.")
    if (finder.root / pattern).is_file():
        return [pattern]
    if names := [n for n in finder.files if fnmatchcase(n, pattern) and not has_image_suffix(n)]:
        return names
    raise PipelineError(
        f"index.table: {finder.root / pattern} does not exist. Put it back, or give the table's "
        "path from the image folder."
    )


def undated(name: str) -> str:
    folder, base = os.path.split(name)
    return os.path.join(folder, DATE.sub("", base, count=1))


def without_outdated(sources: list[TableSource]) -> list[TableSource]:
    """Without the exports that a later one replaces. Dated batches of other images all stay."""
    series = defaultdict(list)
    for source in sources:
        if not source.files and DATE.search(os.path.basename(source.name)):
            series[undated(source.name)].append(source)
    replaced: list[str] = []
    for versions in (versions for versions in series.values() if len(versions) > 1):
        files = Counter(file for source in versions for file in {e.file for e in source.entries})
        hardly_overlap = files.total() < 1.25 * len(files)
        if hardly_overlap and not versions[0].shop:
            continue
        outdated = set()  # with the day first, and with the month first
        for is_day_first in (True, False):
            orders = {source.name: _order(source.name, is_day_first) for source in versions}
            if all(orders.values()):
                newest = max(orders.values())
                outdated.add(tuple(name for name, order in orders.items() if order < newest))
        if len(outdated) != 1:
            raise PipelineError(
                f"index.table: it is not clear which of {versions[0].name} and {versions[1].name} "
                "is the newer export. Move the older one away."
            )
        replaced += outdated.pop()
    return [source for source in sources if source.name not in replaced]


def _order(name: str, is_day_first: bool) -> str:
    """The name's date as a sort key, or "" if its day and month cannot be this way round.

    The numbered parts of one export get the same key.
    """
    date = next(DATE.finditer(os.path.basename(name)))[0]
    if seconds := re.search(r"(?<!\d)1\d{9}", date):
        return seconds[0]
    parts = [part.zfill(2) for part in re.findall(r"\d+", date)]
    year = next(place for place, part in enumerate(parts) if len(part) >= 4)
    before, after = parts[:year], parts[year + 1 :]
    if month := re.search(_MONTH, date, re.IGNORECASE):
        before.insert(0, f"{_MONTHS.index(month[0][:3].lower()) + 1:02}")
    elif is_day_first:
        before.reverse()
    if before and before[0] > "12":
        return ""
    whole = "".join([parts[year], *before, *after])
    is_part = re.search(r"_\d$", date) and len(whole) > len("20250301")
    return whole[:-2] if is_part else whole


def open_table(
    name: str,
    finder: ImageFinder,
    settings: IndexSettings,
    schema: LabelSchema,
    rank: HeaderRank,
    needs: str,
    *,
    head: bool = False,
) -> tuple[Table, bool]:
    """The table, and whether it is a list: a file with no header, or with spaces between cells."""
    path, encoding = finder.root / name, settings.encoding
    is_text = name.lower().endswith(LIST_SUFFIXES)

    def count_found(cells: list[str]) -> tuple[int, int]:
        """How many files the cells name: as they stand, and allowing for another machine."""
        wanted = [(cell, parse_name(stem_of(name)).split) for cell in cells if cell]
        strict, loose = (
            len(set(finder.find_all(wanted, os.path.dirname(name), strict=s).values()))
            for s in (True, False)
        )
        return strict, loose

    try:
        if is_text and not head:  # spare a long list the search for a header
            read_table(path, rank, needs, encoding, head=True)
        return read_table(path, rank, needs, encoding, head=head), False
    except NoHeader:
        if not (is_text or name.lower().endswith((".csv", ".tsv"))):
            raise
        table = read_list(path, count_found, encoding, head=head, as_tags=schema.is_multi_label)
        first = table.cells("path")[:1]
        is_data = any(map(looks_like_image, first)) or count_found(first)[1]
        if not (is_text or is_data or table.lines[:1] > [1]):
            raise  # its first row is a header after all
        return table, True


def _open_all(
    finder: ImageFinder, settings: IndexSettings, schema: LabelSchema
) -> list[TableSource]:
    def opened(name: str, named: Named, form: Format = "plain") -> TableSource:
        headers = [header for names in named.values() for header in listed(names)]
        keys = set(map(header_key, headers))

        def rank(cells: list[str], following: list[str]) -> int:
            if any(map(looks_like_image, cells)):
                return -1
            return len(keys.intersection(map(header_key, cells)))

        needs = ", ".join(map(repr, headers[:4])) + ", as index.columns does"
        table, is_list = open_table(name, finder, settings, schema, rank, needs)
        return TableSource(name, table, named, form, is_list)

    form, patterns = (
        settings.format,
        [name for name, own_columns in settings.tables.items() if not own_columns],
    )
    names = list({name: None for pattern in patterns for name in files_named(pattern, finder)})
    if form == "label_files":
        table = read_label_files(names, finder, schema, settings.encoding)
        sources = [TableSource(", ".join(patterns), table, settings.columns, form, files=names)]
    elif form == "class_lists":
        lists = {name: opened(name, {"path": "path"}).table for name in names}
        table = read_class_lists(lists, finder.root, schema)
        sources = [TableSource(names[0], table, settings.columns, form, True, names)]
    else:
        sources = [opened(name, settings.columns, form) for name in names]
    for pattern, own_columns in settings.tables.items():
        if own_columns:
            sources += [opened(name, own_columns) for name in files_named(pattern, finder)]
    return sorted(sources, key=lambda source: (source.name.count("/"), source.name))
