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
from pipeline_alex.dataset.lock_files import read_lock_file, write_lock_file
from pipeline_alex.records import Record

CORRECTIONS_LOCK = Path("config/corrections.lock")


class File(Record):
    path: str
    label: str | None = None  # that the data gives it; None if that is not known


class PinnedPhoto(Record):
    photo: str  # as in `Entry`
    file: File  # with the label that the person saw, under its present name
    copies: tuple[File, ...] = ()  # that were there then, and that the row is not about


class Pin(Record):
    row: Correction
    photos: dict[str, PinnedPhoto]  # by the path in the row
    names: dict[str, str] = {}  # noqa: RUF012  each label in the row, and what it is called now
    # The row with today's paths and labels, or None once the data has overtaken it.
    today: Correction | None = None
    is_new: bool = False  # `review` has written it, and no run has applied it yet


def read_pins(path: Path) -> list[Pin]:
    return [Pin.from_stored(row, path) for row in read_lock_file(path)[1]]


def write_pins(path: Path, pins: Sequence[Pin]) -> None:
    if pins or path.exists():
        write_lock_file(path, {}, (pin.stored() for pin in pins))


def pins_of(rows: Sequence[Correction], pins: Sequence[Pin]) -> list[Pin | None]:
    """Equal rows take their pins in order. If one of them was deleted, the oldest pin goes."""
    counts, waiting = Counter(rows), defaultdict(list)
    for pin in pins:
        waiting[pin.row].append(pin)
    queues = {row: iter(waiting[row][-count:]) for row, count in counts.items()}
    return [next(queues[row], None) for row in rows]


@contextmanager
def holding_corrections(scratch: Path) -> Iterator[None]:
    """Keep `index` and each `review` from writing rows or pins at once."""
    scratch.mkdir(parents=True, exist_ok=True)
    with (scratch / "corrections.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
