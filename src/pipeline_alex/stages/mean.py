from pipeline_alex.files import digest_file, write_array
from pipeline_alex.packing.packed import Packed
from pipeline_alex.packing.summaries import MEAN, mean_image
from pipeline_alex.workspace import Job


def mean(job: Job) -> str:
    image = mean_image(Packed(job.project.results("pack")))
    write_array(path := job.start_writing() / MEAN, image)
    return digest_file(path)
