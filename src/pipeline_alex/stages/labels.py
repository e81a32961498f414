"""Label arrays in the batches' file-name order, and the names behind the numbers."""

from pipeline_alex.data.entry import SPLITS
from pipeline_alex.data.packed import Packed
from pipeline_alex.files import digest, write_array, write_json
from pipeline_alex.stages.project import Job


def labels(job: Job) -> str:
    data = Packed(job.project.results("pack"))
    arrays = {}
    for name in SPLITS:
        split = data[name]
        # A pair has one label. Images are listed in row order, and A files have even numbers.
        arrays[name] = split.labels[split.file_numbers % (2 if data.task == "match" else 1) == 0]
        write_array(job.folder / f"{name}_labels.npy", arrays[name])
    write_json(job.folder / "names.json", data.names, indent=0)
    return digest([data.names, [array.tolist() for array in arrays.values()]])
