"""The mean image and the label arrays, from what packing recorded. No batch is read."""

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.packing.batching import Batching
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.packing.record import recorded_array

MEAN = "img_mean.npy"


def mean_image(data: Packed) -> NDArray[np.float32]:
    """`(3, H, W)`, over the training images, or the unlabelled ones while there are none."""
    total, split = np.zeros((*data.framing.size, 3), np.uint64), data["train"] or data.unlabelled
    for name in split.batches:
        total += recorded_array(data.folder, split.name, name, "pixel_sum")
    return np.ascontiguousarray((total / max(1, len(split))).transpose(2, 0, 1), np.float32)


def row_labels(split: Split, task: Batching) -> NDArray[np.int64]:
    """A label for each row of the batches, in file-name order. A row's sides share one."""
    return split.labels[split.file_numbers % len(task.sides) == 0]
