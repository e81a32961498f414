"""The corrections and their pins at one moment. A run works from those that it began with."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline_alex.dataset.corrections import Correction, read_corrections
from pipeline_alex.dataset.pins import Pin, read_pins
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.files import digest_file
from pipeline_alex.records import Record


class PinnedCorrections(Record):
    path: str
    digest: str | None  # of the file, if there is one
    modified: int  # its time, in nanoseconds
    rows: list[Correction]
    locations: list[str]  # of the rows, for messages
    pins: list[Pin]

    @classmethod
    def read(cls, path: Path, lock: Path | None = None) -> "PinnedCorrections":
        """It takes no lock, so that planning writes nothing and never waits."""

        def digest() -> str | None:
            return digest_file(path) if path.is_file() else None

        while True:
            # Review writes a row before its pin, so in this order no new pin lacks its row.
            pins, before = read_pins(lock) if lock else [], digest()
            found = list(read_corrections(path))
            if digest() == before:
                return cls(
                    path=str(path),
                    digest=before,
                    modified=stamp(path)[1],
                    rows=[row for row, _ in found],
                    locations=[location for _, location in found],
                    pins=pins,
                )

    def with_later_pins(
        self, applied: Sequence[Pin], now: Sequence[Pin], renames: Mapping[str, str]
    ) -> list[Pin]:
        """The pins that a run has `applied`, plus what review has added and undone meanwhile.

        `renames` are the labels that the run found renamed. Review still showed the old ones.
        """
        left = Counter(pin.model_dump_json() for pin in self.pins)
        added = []
        for pin in now:
            if left[key := pin.model_dump_json()]:
                left[key] -= 1
            elif pin.is_new:
                cells = pin.row.target + pin.row.value
                names = {old: [old, new] for old, new in renames.items() if old in cells}
                added.append(pin.replace(names=names | pin.names))
        undone = Counter(Pin.model_validate_json(key).row for key in left.elements())
        kept = []
        for pin in reversed(applied):  # an undo takes back the newest of equal rows
            if undone[pin.row] and not pin.is_deleted:
                undone[pin.row] -= 1
            else:
                kept.append(pin)
        return [*reversed(kept), *added]
