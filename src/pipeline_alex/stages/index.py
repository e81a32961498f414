from pipeline_alex.console import log
from pipeline_alex.dataset.index import ENTRIES, build_index
from pipeline_alex.dataset.other_columns import COLUMNS
from pipeline_alex.dataset.splits import check_splits
from pipeline_alex.files import digest, digest_file
from pipeline_alex.indexing import REMEMBERED, inventory_of, recall, remember
from pipeline_alex.versioning import stage_in_git
from pipeline_alex.workspace import Job


def index(job: Job) -> str:
    project, config = job.project, job.project.config
    inventory = inventory_of(project)
    corrections = job.corrections or project.corrections()
    earlier = recall(project, project.scan, corrections)
    built = build_index(project.scan, project.task, config.seed, corrections, earlier)
    log.info(f"index: read {project.images} as {built.layout}")
    for line in project.scan.parsed.details:
        log.info(f"index: {line}")
    for note in built.notes:
        log.warning(note)
    inventory.check_losses(built.entries)
    check_splits(built.entries, project.task, built.classes)
    remember(project, corrections, earlier, built)
    folder = job.start_writing()
    built.save(folder)
    inventory.start_from(built.entries)
    if not config.demo:
        project.keep_data()
    stage_in_git(project.root, REMEMBERED)
    columns = [digest_file(file) for file in folder.glob(COLUMNS)]
    return digest([config.task, digest_file(folder / ENTRIES), built.about_layout(), *columns])
