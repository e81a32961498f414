"""Decoding and writing batches, each with a record by which a later run can skip it."""

import math
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from pipeline_alex.console import Progress
from pipeline_alex.dataset.entry import UNLABELLED, Entry
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest
from pipeline_alex.images.arrays import write_hickle
from pipeline_alex.images.budget import InFlight, in_flight
from pipeline_alex.images.decode import Framing, Pixels
from pipeline_alex.images.opening import BadImage
from pipeline_alex.machine import exit_with_parent
from pipeline_alex.packing.batching import Batching, PlannedBatch, batching_of
from pipeline_alex.packing.duplicates import signatures
from pipeline_alex.packing.originals import arrays_kept_open, entry_pixels
from pipeline_alex.packing.record import BatchRecord, record_path
from pipeline_alex.packing.reuse import BatchListing, image_key
from pipeline_alex.packing.sums import summed
from pipeline_alex.records import Stored

# Raise this and the stage's revision to have every batch packed again: after a change that alters
# the pixels by more than rounding.
_PIXELS_REVISION = 1


@dataclass(frozen=True)
class Packer:
    images: Path
    folder: Path
    framing: Framing
    task: Batching
    listings: Path | None = None  # a folder for each batch's `BatchListing`

    def finished(self, batch: PlannedBatch) -> BatchRecord | None:
        """The batch's record, if the batch is on disk, whole, and made from the same images."""
        record = BatchRecord.read(self.folder, batch.split, batch.name)
        if record is None or record.key != self._key(batch):
            return None
        folder = self.folder / batch.split
        whole = all(stamp(folder / name)[0] == size for name, size in record.sizes.items())
        return record if whole else None

    def failures_persist(self, batch: PlannedBatch, record: BatchRecord) -> bool:
        """Tries the bad images again, since memory may have been short, or the decoder older."""
        entries = batch.entries if record.failures else []
        for place, *_ in record.failures:
            with suppress(BadImage):
                entry_pixels(self.images, entries[place], self.framing)
                return False
        return True

    def pack_all(self, batches: list[PlannedBatch], cores: int) -> None:
        total = sum(len(batch.entries) for batch in batches)
        with Progress("pack", total) as progress, arrays_kept_open():
            for count in self._packed_counts(batches, cores):
                progress.advance(count)

    def _packed_counts(self, batches: list[PlannedBatch], cores: int) -> Iterator[int]:
        processes = min(cores, len(batches))
        if processes <= 1:
            yield from (self.pack(batch, cores) for batch in batches)
            return
        import hickle  # noqa: F401  once, rather than in each worker

        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        pool = ProcessPoolExecutor(
            processes, context, _start_worker, (os.getpid(), InFlight(context))
        )
        largest_first = sorted(batches, key=lambda batch: -len(batch.entries))
        per_core = sum(len(batch.entries) for batch in batches) / cores
        try:
            # A batch that is more than one core's share of the work is decoded by several threads.
            jobs = [
                pool.submit(self.pack, batch, math.ceil(len(batch.entries) / per_core))
                for batch in largest_first
            ]
            yield from (job.result() for job in as_completed(jobs))
        except BrokenProcessPool as error:
            raise PipelineError(
                "pack: a worker was killed, most likely for lack of memory. Finished batches are "
                "kept: run again, with fewer cores or a lower pack.batch_size."
            ) from error
        finally:
            pool.shutdown(cancel_futures=True)

    def pack(self, batch: PlannedBatch, threads: int = 1) -> int:
        entries = batch.entries
        pixels, failures = self._decoded(entries, self._earlier_images(batch), threads)
        rows = self._rows(batch, set(failures))
        path = record_path(self.folder, batch.split, batch.name)
        path.unlink(missing_ok=True)
        sizes = {}
        for side, shown in zip(batching_of(batch.split, self.task).sides, rows, strict=True):
            if shown:
                file = self.folder / batch.split / f"{batch.name}{side}.hkl"
                is_every_image = len(shown) == len(pixels) > 1  # which saves a copy
                write_hickle(file, pixels if is_every_image else pixels[shown])
                sizes[file.name] = file.stat().st_size
        failed = [(place, *bad) for place, bad in sorted(failures.items())]
        record = BatchRecord(
            self._key(batch), xxhash.xxh3_64_hexdigest(pixels.data), sizes, rows, failed
        )
        arrays: Stored = {"signatures": signatures(pixels)}
        if batch.split in ("train", UNLABELLED):
            arrays["pixel_sum"] = summed(pixels, axis=0)  # failed rows are zeros
        if listing := self.listing(batch):
            listing.write(record, entries)
        record.write(path, arrays)
        return len(entries)

    def listing(self, batch: PlannedBatch) -> BatchListing | None:
        if self.listings is None:
            return None
        method = digest([_PIXELS_REVISION, self.framing.stored()])
        return BatchListing(self.listings / f"{batch.split}-{batch.name}.json", method)

    def _earlier_images(self, batch: PlannedBatch) -> dict[str, Pixels]:
        listing = self.listing(batch)
        record = BatchRecord.read(self.folder, batch.split, batch.name)
        if listing is None or record is None:
            return {}
        return listing.images(record, self.folder / batch.split, self.framing.size)

    def _decoded(
        self, entries: list[Entry], earlier: dict[str, Pixels], threads: int
    ) -> tuple[Pixels, dict[int, tuple[str, str]]]:
        """The pixels, and each bad image's status and reason by its position in `entries`."""
        pixels = np.zeros((len(entries), *self.framing.size, 3), np.uint8)
        failures: dict[int, tuple[str, str]] = {}

        def decode(place: int) -> None:
            try:
                if (image := earlier.get(image_key(entries[place]))) is None:
                    image = entry_pixels(self.images, entries[place], self.framing)
                pixels[place] = image
            except BadImage as error:
                failures[place] = error.status, error.reason  # not the error: it holds the file

        with ThreadPoolExecutor(threads) as pool:
            list((pool.map if threads > 1 else map)(decode, range(len(entries))))
        return pixels, failures

    def _rows(self, batch: PlannedBatch, failed: set[int]) -> list[list[int]]:
        """For each side, the positions in `batch.entries` of the images that its rows show."""
        batching = batching_of(batch.split, self.task)
        rows: list[list[int]] = [[] for _ in batching.sides]
        start = 0
        for unit in batch.units:
            good = [place for place in range(start, start + len(unit)) if place not in failed]
            for side, shown in zip(rows, batching.rows(good), strict=True):
                side += shown
            start += len(unit)
        return rows

    def _key(self, batch: PlannedBatch) -> str:
        contents = [[entry.content for entry in unit] for unit in batch.units]
        paired = len(batching_of(batch.split, self.task).sides) > 1
        key = [_PIXELS_REVISION, self.framing.stored(), paired, contents]
        boxes = [entry.box and list(map(float, entry.box)) for entry in batch.entries]
        return digest([*key, boxes] if any(boxes) else key)


def _start_worker(parent: int, shared: InFlight) -> None:
    in_flight.join(shared)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    exit_with_parent(parent)
