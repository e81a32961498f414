"""Find the images and their labels, hash them, and settle the splits."""

from pipeline_alex.console import log
from pipeline_alex.data.catalogue import build_catalogue
from pipeline_alex.data.entry import save_entries
from pipeline_alex.data.splits import check_splits
from pipeline_alex.files import digest, digest_file, write_json
from pipeline_alex.stages.project import Job
from pipeline_alex.stages.versioning import track_images

ENTRIES, LAYOUT = "entries.json", "layout.json"


def index(job: Job) -> str:
    project, config = job.project, job.project.config
    catalogue = build_catalogue(project.survey, config.seed, project.path(config.index.corrections))
    log.info(f"index: read {project.images} as {catalogue.layout}")
    for note in catalogue.notes:
        log.warning(note)
    check_splits(catalogue.entries, config.task)
    save_entries(job.folder / ENTRIES, catalogue.entries)
    layout = {"layout": catalogue.layout, "notes": catalogue.notes}
    write_json(job.folder / LAYOUT, layout, indent=1)
    if not config.demo:
        track_images(project.root, project.images)
    return digest([config.task, digest_file(job.folder / ENTRIES), layout])
