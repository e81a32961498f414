"""Writing the batches back out as the Theano-era scripts read them."""

from pathlib import Path

import numpy as np

from pipeline_alex.console import log
from pipeline_alex.dataset.entry import SPLITS
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import write_array, write_json
from pipeline_alex.images.arrays import write_hickle
from pipeline_alex.packing.batching import Batching
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.packing.summaries import MEAN


def check_new_folder(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise PipelineError(f"--out {out} is not empty. Name a new folder.")


def write_theano_batches(
    data: Packed, task: Batching, mean: Path, out: Path, size: int | None
) -> None:
    """`(3, H, W, size)` files, shuffled once, since those scripts only shuffle whole batches."""
    rows = {name: _rows(data[name], task) for name in SPLITS}
    fewest = min(map(len, rows.values()))
    size = size or min(fewest, 256)
    if fewest < size:
        raise PipelineError(f"a split has only {fewest} rows. Give --batch-size {fewest} or less.")
    for name, split_rows in rows.items():
        batches, left = divmod(len(split_rows), size)
        kept = np.random.default_rng(0).permutation(split_rows)[: batches * size]
        digits = max(4, len(str(batches - 1)))
        for number, batch in enumerate(np.split(kept, batches)):
            for side, images in zip(task.sides, batch.T, strict=True):
                pixels = np.ascontiguousarray(data[name].take(images).transpose(3, 1, 2, 0))
                write_hickle(out / name / f"{number:0{digits}}{side}.hkl", pixels)
        write_array(out / "labels" / f"{name}_labels.npy", data[name].labels[kept[:, 0]])
        log.info(f"{name}: {batches} batches of {size}; {left} left out to keep them equal")
    write_array(out / MEAN, np.load(mean))
    write_json(out / "labels" / "names.json", data.names, indent=0)


def _rows(split: Split, task: Batching) -> np.ndarray:
    """`(rows, sides)`: the image that each side shows."""
    units = task.units_of_packed(split.labels.tolist())
    return np.concatenate([np.transpose(task.rows(unit)) for unit in units])
