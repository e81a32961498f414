"""Writing the batches back out as the Theano-era scripts read them."""

from pathlib import Path

import numpy as np

from pipeline_alex.console import log
from pipeline_alex.data.arrays import write_hickle
from pipeline_alex.data.batching import pair_up
from pipeline_alex.data.entry import SPLITS
from pipeline_alex.data.packed import Packed, Split
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import write_array, write_json


def export_batches(data: Packed, mean: Path, out: Path, size: int | None) -> None:
    """`(3, H, W, size)` files, shuffled once, since those scripts only shuffle whole batches."""
    if out.exists() and any(out.iterdir()):
        raise PipelineError(f"--out {out} is not empty. Name a new folder.")
    rows = {name: _rows(data[name], data.task) for name in SPLITS}
    fewest = min(map(len, rows.values()))
    size = size or min(fewest, 256)
    if fewest < size:
        raise PipelineError(f"a split has only {fewest} rows. Give --batch-size {fewest} or less.")
    for name, split_rows in rows.items():
        batches, left = divmod(len(split_rows), size)
        kept = np.random.default_rng(0).permutation(split_rows)[: batches * size]
        digits = max(4, len(str(batches - 1)))
        for number, batch in enumerate(np.split(kept, batches)):
            for side, images in zip("AB" if data.task == "match" else [""], batch.T, strict=True):
                pixels = np.ascontiguousarray(data[name].take(images).transpose(3, 1, 2, 0))
                write_hickle(out / name / f"{number:0{digits}}{side}.hkl", pixels)
        write_array(out / "labels" / f"{name}_labels.npy", data[name].labels[kept[:, 0]])
        log.info(f"{name}: {batches} batches of {size}; {left} left out to keep them equal")
    write_array(out / "img_mean.npy", np.load(mean))
    write_json(out / "labels" / "names.json", data.names, indent=0)


def _rows(split: Split, task: str) -> np.ndarray:
    if task == "classify":
        return np.arange(len(split))[:, None]
    items = np.split(np.arange(len(split)), np.flatnonzero(np.diff(split.labels)) + 1)
    return np.concatenate([np.transpose(pair_up(item.tolist())) for item in items])
