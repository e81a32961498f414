"""The name, colour and other columns of a photo that the table does not list under its item."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.cell_values import label_key
from pipeline_alex.dataset.other_columns import column_for


def give_item_columns(entries: list[Entry], given: Collection[tuple[str, str]]) -> None:
    """`given` holds each path with the label that it had before the corrections."""
    listed: dict[str, list[Entry]] = defaultdict(list)
    joined = []
    for entry in entries:
        is_moved = entry.source and (entry.path, entry.label) not in given
        if entry.label and (is_moved or not entry.columns):
            joined.append(entry)
        elif entry.label:
            listed[entry.label].append(entry)
    if not (listed and joined):
        return
    # A new photo may show a new colour, even of a product that has had only one.
    of_photos = _photo_columns(listed.values()) | {column_for("colour", entries)}
    name_column, former_labels = column_for("name", entries), dict(given)
    counts = {
        label: _cell_counts(listed.get(label, []), of_photos)
        for label in {entry.label for entry in joined}
    }
    for entry in joined:
        own = dict(entry.columns)
        if former_labels.get(entry.path) in listed:  # its row describes an item that it has left
            own = {name: cell for name, cell in own.items() if name in of_photos}
        entry.columns = own | {
            name: cells.most_common(1)[0][0]
            for name, cells in counts[entry.label].items()
            if len(cells) == 1 or name == name_column or not entry.filed
        }


def give_names(entries: list[Entry], names: Mapping[str, str]) -> None:
    """`names` are by label. A name that the data gives stands."""
    column = column_for("name", entries) if names else ""
    for entry in entries:
        if entry.label in names and column not in entry.columns:
            entry.columns = {column: names[entry.label], **entry.columns}


def give_colours(entries: list[Entry], colours: Mapping[str, str]) -> None:
    """`colours` are by path. Each is spelt as the data spells it."""
    if not colours:
        return
    column, has_variants = column_for("colour", entries), any(e.variant for e in entries)
    known = {e.columns.get(column) or e.variant for e in entries}
    spellings = {label_key(colour): colour for colour in sorted(known)}
    for entry in entries:
        if typed := colours.get(entry.path):
            colour = spellings.setdefault(label_key(typed), typed)
            entry.columns = {**entry.columns, column: colour}
            entry.variant = colour if has_variants else ""


def _photo_columns(items: Collection[list[Entry]]) -> set[str]:
    """Those, such as a colour or a view, that differ within most items of several photos."""
    filled: Counter[str] = Counter()
    differing: Counter[str] = Counter()
    for photos in items:
        cells = defaultdict(list)
        for photo in photos:
            for name, cell in photo.columns.items():
                cells[name].append(cell)
        filled.update(name for name, values in cells.items() if len(values) > 1)
        differing.update(name for name, values in cells.items() if len(set(values)) > 1)
    return {name for name, count in differing.items() if count > filled[name] / 2}


def _cell_counts(photos: list[Entry], without: Collection[str]) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for photo in photos:
        for name, cell in photo.columns.items():
            if name not in without:
                counts[name][cell] += 1
    return counts
