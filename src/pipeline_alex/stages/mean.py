"""The mean training image, from the sums that packing kept, so no batch is read."""

import numpy as np

from pipeline_alex.data.packed import Packed
from pipeline_alex.data.packing import recorded_array
from pipeline_alex.files import digest_file, write_array
from pipeline_alex.stages.project import Job


def mean(job: Job) -> str:
    data = Packed(job.project.results("pack"))
    total = np.zeros((*data.framing.size, 3), np.uint64)
    for name in data["train"].batches:
        total += recorded_array(data.folder, "train", name, "pixel_sum")
    image = (total / len(data["train"])).transpose(2, 0, 1)
    write_array(job.folder / "img_mean.npy", np.ascontiguousarray(image, np.float32))
    return digest_file(job.folder / "img_mean.npy")
