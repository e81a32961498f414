"""From planned batches to a finished, audited folder. Both `pack` and `inspect` use it."""

import numpy as np

from pipeline_alex.dataset.entry import SPLITS, Entry
from pipeline_alex.errors import PipelineError
from pipeline_alex.packing.batching import PlannedBatch
from pipeline_alex.packing.detail import DetailComparer
from pipeline_alex.packing.duplicates import near_duplicates
from pipeline_alex.packing.manifest import Finished, describe_contents, packed_entries
from pipeline_alex.packing.originals import arrays_kept_open
from pipeline_alex.packing.packed import Packed
from pipeline_alex.packing.packer import Packer
from pipeline_alex.packing.record import BatchRecord, record_path, recorded_array


def finish_batches(
    packer: Packer, batches: list[PlannedBatch], cores: int, *, fresh: bool = False
) -> tuple[Finished, int]:
    """Pack what is not on disk yet, and set bad images aside. Also returns how many were packed."""
    found = [None if fresh else _reusable(packer, batch) for batch in batches]
    due = [batch for batch, record in zip(batches, found, strict=True) if record is None]
    if fresh:
        _remove_other_listings(packer, [])
    packer.pack_all(due, cores)
    finished = []
    for batch, earlier in zip(batches, found, strict=True):
        record = earlier or packer.finished(batch)
        if record is None:
            raise PipelineError(f"{packer.folder} was changed while it was packed. Run again.")
        for place, status, reason in record.failures:
            batch.entries[place].set_aside(status, reason)
        finished.append((batch, record))
    return finished, len(due)


def _reusable(packer: Packer, batch: PlannedBatch) -> BatchRecord | None:
    record = packer.finished(batch)
    return record if record and packer.failures_persist(batch, record) else None


def _remove_other_listings(packer: Packer, batches: list[PlannedBatch]) -> None:
    wanted = {listing.path for listing in map(packer.listing, batches) if listing}
    for path in set(packer.listings.glob("*") if packer.listings else ()) - wanted:
        path.unlink()


def remove_other_batches(packer: Packer, finished: Finished) -> None:
    _remove_other_listings(packer, [batch for batch, _ in finished])
    folder = packer.folder
    wanted = {folder / batch.split / name for batch, record in finished for name in record.sizes}
    wanted |= {record_path(folder, batch.split, batch.name) for batch, _ in finished}
    for path in {*folder.glob("*/*.hkl"), *folder.glob("records/*.npz")} - wanted:
        path.unlink()


def find_near_duplicates(packer: Packer, finished: Finished) -> list[tuple[Entry, Entry]]:
    if not (ordered := packed_entries(finished)):
        return []
    folder = packer.folder
    data = Packed(folder, describe_contents(finished, "", packer.framing))
    coarse = np.concatenate(
        [
            recorded_array(folder, batch.split, batch.name, "signatures")[
                [entry.used for entry in batch.entries]
            ]
            for batch, _ in finished
        ]
    )
    starts = dict(zip(SPLITS, np.cumsum([0, len(data["train"]), len(data["val"])]), strict=True))
    with arrays_kept_open():
        pairs = near_duplicates(
            coarse,
            lambda row: data[ordered[row].split].image(row - starts[ordered[row].split]),
            np.arange(len(ordered)) < len(data["train"]),
            DetailComparer(packer.images, ordered, packer.framing),
        )
    return [(ordered[a], ordered[b]) for a, b in pairs]
