from pipeline_alex.dataset.entry import SPLITS
from pipeline_alex.files import digest, write_array, write_json
from pipeline_alex.packing.packed import Packed
from pipeline_alex.packing.summaries import row_labels
from pipeline_alex.workspace import Job


def labels(job: Job) -> str:
    data = Packed(job.project.results("pack"))
    arrays = {split: row_labels(data[split], job.project.task) for split in SPLITS}
    folder = job.start_writing()
    for split, array in arrays.items():
        write_array(folder / f"{split}_labels.npy", array)
    write_json(folder / "names.json", data.names, indent=0)
    return digest([data.names, [array.tolist() for array in arrays.values()]])
