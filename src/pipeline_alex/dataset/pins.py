"""What each row of the corrections meant when it was written: which photos, and which labels.

A row names paths and labels, and a shop changes both. The row's pin identifies its photos by
content, and follows its labels through renames, as a lock file pins a requirement to a version.
The pins have a file of their own, so that no run edits the user's.
"""

import fcntl
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pipeline_alex.dataset.corrections import Correction, review_answers
from pipeline_alex.dataset.layouts.cell_values import without_leading_zeros
from pipeline_alex.dataset.lock_files import read_lock_file, write_lock_file
from pipeline_alex.records import Record

CORRECTIONS_LOCK = Path("config/corrections.lock")


class PinnedFile(Record):
    path: str
    label: str | None = None  # that the data gives it; None if that is not known
    former_labels: tuple[str, ...] = ()  # before renames, which the shop may yet take back


class PinnedPhoto(Record):
    photo: str  # as in `Entry`
    file: PinnedFile  # with the label that the person saw, under its present name
    copies: tuple[PinnedFile, ...] = ()  # that were there then, and that the row is not about
    thumbnail: str = ""  # in base64; it identifies the photo after recompression


class Pin(Record):
    row: Correction
    photos: dict[str, PinnedPhoto]  # by the path in the row
    # For each label in the row, the names that it has had in the data. The last is today's.
    names: dict[str, list[str]] = {}  # noqa: RUF012
    # The row with today's paths and labels, or None if newer data has made it obsolete.
    today: Correction | None = None
    is_new: bool = False  # `review` has written it, and no run has applied it yet
    is_deleted: bool = False  # its row has left the file, and may be pasted back


def read_pins(path: Path) -> list[Pin]:
    return [Pin.from_stored(row, path) for row in read_lock_file(path)[1]]


def write_pins(path: Path, pins: Sequence[Pin]) -> None:
    if pins or path.exists():
        write_lock_file(path, {}, (pin.stored() for pin in pins))


def applied_answers(path: Path) -> list[Correction]:
    """The answers that the last `index` applied, with today's paths and labels."""
    return review_answers([pin.today for pin in read_pins(path) if pin.today and not pin.is_new])


def match_pins(
    rows: Sequence[Correction], pins: Sequence[Pin]
) -> tuple[list[Pin | None], list[Pin]]:
    """Each row's pin, or None for a new row; and the pins whose rows have been deleted."""
    matched = _exact_matches(rows, pins)
    # The other rows may have lost leading zeros in a spreadsheet, or have been pasted back.
    taken = set(map(id, matched))
    spare = defaultdict(list)
    for pin in pins:
        if id(pin) not in taken:
            spare[_without_zeros(pin.row)].append(pin)
    unmatched = {n: _without_zeros(rows[n]) for n, pin in enumerate(matched) if not pin}
    returning = {number: key for number, key in unmatched.items() if key in spare}
    for number, key in returning.items():
        # One row alone that repeats a deleted one was more likely written anew, about a new photo.
        if spare[key] and (len(returning) > 1 or not spare[key][-1].is_deleted):
            matched[number] = spare[key].pop()
    return matched, [pin for left in spare.values() for pin in left]


def _exact_matches(rows: Sequence[Correction], pins: Sequence[Pin]) -> list[Pin | None]:
    """Equal rows take their pins in order. If one of them was deleted, the oldest pin goes."""
    by_row = defaultdict(list)
    for pin in pins:
        if not pin.is_deleted:
            by_row[pin.row].append(pin)
    queues = {row: iter(by_row[row][-count:]) for row, count in Counter(rows).items()}
    return [next(queues[row], None) for row in rows]


def _without_zeros(row: Correction) -> tuple[str, ...]:
    return tuple(map(without_leading_zeros, row))


@contextmanager
def holding_corrections(scratch: Path) -> Iterator[None]:
    """Keep `index` and each `review` from writing rows or pins at once."""
    scratch.mkdir(parents=True, exist_ok=True)
    with (scratch / "corrections.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
