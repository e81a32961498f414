"""The name, category and price of a photo that the table does not list under its item."""

from collections import Counter, defaultdict
from collections.abc import Collection

from pipeline_alex.dataset.entry import CONFIRMED, Entry


def give_item_columns(entries: list[Entry], given: Collection[tuple[str, str]]) -> None:
    """`given` holds each path with the label that it had before the corrections."""
    listed: dict[str, list[Entry]] = defaultdict(list)
    joined = []
    for entry in entries:
        is_moved = entry.source == CONFIRMED and (entry.path, entry.label) not in given
        if entry.label and (is_moved or not entry.columns):
            joined.append(entry)
        elif entry.label:
            listed[entry.label].append(entry)
    if not (listed and joined):
        return
    of_photos, former_labels = _photo_columns(listed.values()), dict(given)
    commonest = {
        label: _commonest_cells(listed.get(label, []), of_photos)
        for label in {entry.label for entry in joined}
    }
    for entry in joined:
        own = dict(entry.columns)
        if former_labels.get(entry.path) in listed:  # its row describes an item that it has left
            own = {name: cell for name, cell in own.items() if name in of_photos}
        entry.columns = own | commonest[entry.label]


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


def _commonest_cells(photos: list[Entry], without: Collection[str]) -> dict[str, str]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for photo in photos:
        for name, cell in photo.columns.items():
            if name not in without:
                counts[name][cell] += 1
    return {name: cells.most_common(1)[0][0] for name, cells in counts.items()}
