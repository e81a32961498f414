from pipeline_alex.console import log
from pipeline_alex.dataset.index import ENTRIES, build_index
from pipeline_alex.dataset.other_columns import COLUMNS
from pipeline_alex.dataset.splits import check_splits
from pipeline_alex.files import digest, digest_file
from pipeline_alex.workspace import Job


def index(job: Job) -> str:
    project, config = job.project, job.project.config
    corrections = project.path(config.index.corrections)
    found = build_index(project.survey, project.task, config.seed, corrections)
    log.info(f"index: read {project.images} as {found.layout}")
    for line in project.survey.reading.details:
        log.info(f"index: {line}")
    for note in found.notes:
        log.warning(note)
    check_splits(found.entries, project.task, found.classes)
    found.save(folder := job.start_writing())
    if not config.demo:
        project.keep_data()
    columns = [digest_file(file) for file in folder.glob(COLUMNS)]
    return digest([config.task, digest_file(folder / ENTRIES), found.about_layout(), *columns])
