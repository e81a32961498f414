"""What each row of the corrections meant when it was written: which photos, and which labels.

A row names paths and labels, and a shop changes both. Its pin holds the photos by content, and
follows the labels through renames. The pins are kept apart, so that no run edits the user's file.
"""

import fcntl
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pipeline_alex.dataset.corrections import Correction
from pipeline_alex.dataset.layouts.spellings import without_leading_zeros
from pipeline_alex.dataset.lock_files import read_lock_file, write_lock_file
from pipeline_alex.records import Record

CORRECTIONS_LOCK = Path("config/corrections.lock")


class File(Record):
    path: str
    label: str | None = None  # that the data gives it; None if that is not known
    former_labels: tuple[str, ...] = ()  # before renames, which the shop may yet take back


class PinnedPhoto(Record):
    photo: str  # as in `Entry`
    file: File  # with the label that the person saw, under its present name
    copies: tuple[File, ...] = ()  # that were there then, and that the row is not about
    thumbnail: str = ""  # in base64, by which it is known when it has been saved again


class Pin(Record):
    row: Correction
    photos: dict[str, PinnedPhoto]  # by the path in the row
    # For each label in the row, the names that it has had in the data. The last is today's.
    names: dict[str, list[str]] = {}  # noqa: RUF012
    # The row with today's paths and labels, or None once the data has overtaken it.
    today: Correction | None = None
    is_new: bool = False  # `review` has written it, and no run has applied it yet
    is_deleted: bool = False  # its row has left the file, and may be pasted back


def read_pins(path: Path) -> list[Pin]:
    return [Pin.from_stored(row, path) for row in read_lock_file(path)[1]]


def write_pins(path: Path, pins: Sequence[Pin]) -> None:
    if pins or path.exists():
        write_lock_file(path, {}, (pin.stored() for pin in pins))


def pins_of(rows: Sequence[Correction], pins: Sequence[Pin]) -> list[Pin | None]:
    """Equal rows take their pins in order. If one of them was deleted, the oldest pin goes."""
    counts, waiting = Counter(rows), defaultdict(list)
    for pin in pins:
        if not pin.is_deleted:
            waiting[pin.row].append(pin)
    queues = {row: iter(waiting[row][-count:]) for row, count in counts.items()}
    return [next(queues[row], None) for row in rows]


def paired(rows: Sequence[Correction], pins: Sequence[Pin]) -> tuple[list[Pin | None], list[Pin]]:
    """Each row's pin, also where the row was respelt or pasted back; and the pins left over."""
    found = pins_of(rows, pins)
    taken, spare = set(map(id, found)), defaultdict(list)
    for pin in pins:
        if id(pin) not in taken:
            spare[_without_zeros(pin.row)].append(pin)
    keys = {number: _without_zeros(rows[number]) for number, pin in enumerate(found) if not pin}
    returning = [number for number, key in keys.items() if key in spare]
    for number in returning:
        # One row alone that repeats a deleted one was more likely written anew, about a new photo.
        if (waiting := spare[keys[number]]) and (len(returning) > 1 or not waiting[-1].is_deleted):
            found[number] = waiting.pop()
    return found, [pin for waiting in spare.values() for pin in waiting]


def _without_zeros(row: Correction) -> tuple[str, ...]:
    return tuple(map(without_leading_zeros, row))


@contextmanager
def holding_corrections(scratch: Path) -> Iterator[None]:
    """Keep `index` and each `review` from writing rows or pins at once."""
    scratch.mkdir(parents=True, exist_ok=True)
    with (scratch / "corrections.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
