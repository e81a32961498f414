from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline_alex.console import log
from pipeline_alex.dataset.index import Index, check_damage
from pipeline_alex.dataset.other_columns import save_columns
from pipeline_alex.dataset.scan import images_root
from pipeline_alex.dataset.splits import MANY, check_splits
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest_file, write_json
from pipeline_alex.images.decode import Framing
from pipeline_alex.indexing import inventory_of
from pipeline_alex.packing.assemble import (
    find_near_duplicates,
    finish_batches,
    remove_other_batches,
)
from pipeline_alex.packing.audit import AUDIT, SET_ASIDE, audit, check_scored, mark_leaks
from pipeline_alex.packing.batching import PlannedBatch, plan_batches
from pipeline_alex.packing.manifest import (
    MANIFEST,
    Finished,
    describe_contents,
    describe_unlabelled,
    packed_entries,
    write_manifest,
)
from pipeline_alex.packing.originals import FileChanged
from pipeline_alex.packing.packed import CONTENTS, UNLABELLED_CONTENTS
from pipeline_alex.packing.packer import Packer
from pipeline_alex.packing.resaved import write_thumbnails
from pipeline_alex.text import counted
from pipeline_alex.workspace import Job


def pack(job: Job) -> str:
    config, task = job.project.config, job.project.task
    index, batches, packer = _prepare(job)
    folder = job.start_writing()
    with _forgetting_hash_of_changed_file(job):
        finished, packed = finish_batches(packer, batches, job.cores, fresh=job.fresh)
        lacking = _check(job, index, folder / MANIFEST)
        near = find_near_duplicates(packer, finished) if config.pack.near_duplicates else []
        write_thumbnails(packer, finished)
    remove_other_batches(packer, finished)
    mark_leaks(near)
    write_manifest(folder / MANIFEST, index.entries)
    check_scored(index.entries, task, lacking)
    unlabelled = _write_contents(folder, finished, index, packer, task.name, lacking)
    save_columns(folder, packed_entries(finished))
    report = audit(index, near, task).replace(unlabelled=unlabelled)
    write_json(folder / AUDIT, report.stored(), indent=1)

    log.info(f"pack: packed {packed} of {counted(len(batches), 'batch')}")
    if any(count.images for count in report.counts.values()):
        log.info(f"pack: {report.count_line(task.label_kind)}")
    if report.set_aside:
        log.info(f"pack: set aside {report.set_aside}; see {folder / MANIFEST}")
    for finding in report.findings:
        if finding.title != SET_ASIDE:
            log.info(f"pack: audit: {finding.title}: {finding.count:,}")
    return digest_file(folder / CONTENTS)


def pack_part(job: Job, part: int) -> None:
    """One job's share of the batches. `pack` then finds them finished."""
    _, batches, packer = _prepare(job)
    job.start_writing()
    with _forgetting_hash_of_changed_file(job):
        _, packed = finish_batches(packer, batches[part :: job.project.config.pack.jobs], job.cores)
    log.info(f"pack: job {part} packed {counted(packed, 'batch')}")


def _write_contents(
    folder: Path, finished: Finished, index: Index, packer: Packer, task: str, lacking: list[str]
) -> str:
    """Returns a hash of the unlabelled images, if there are any."""
    contents = describe_contents(finished, task, packer.framing, index.classes)
    unlabelled, hashed = describe_unlabelled(finished), ""
    (folder / UNLABELLED_CONTENTS).unlink(missing_ok=True)
    if count := len(unlabelled.path):
        write_json(folder / UNLABELLED_CONTENTS, unlabelled.stored())
        hashed = digest_file(folder / UNLABELLED_CONTENTS)
    is_learnt = count > MANY * (count + len(packed_entries(finished)))
    contents = contents.replace(lacking=tuple(lacking), unlabelled=hashed if is_learnt else "")
    write_json(folder / CONTENTS, contents.stored())
    return hashed


@contextmanager
def _forgetting_hash_of_changed_file(job: Job) -> Iterator[None]:
    try:
        yield
    except FileChanged as changed:
        job.project.scan.forget(changed.file)
        raise


def _prepare(job: Job) -> tuple[Index, list[PlannedBatch], Packer]:
    project, settings = job.project, job.project.config.pack
    index, folder = Index.load(project.results("index")), project.results("pack")
    # Faults that the index shows are refused before any decoding. If there are good batches,
    # their manifest is kept, and the one that explains the refusal goes to logs/.
    _check(job, index, (project.logs if job.has_result else folder) / MANIFEST)
    framing = Framing(settings.size, settings.resize, settings.background)
    images, listings = images_root(project.images), project.scratch / "batches"
    packer = Packer(images, folder, framing, project.task, listings)
    return index, plan_batches(index.entries, project.task, settings.batch_size), packer


def _check(job: Job, index: Index, manifest: Path) -> list[str]:
    """Refuses damaged or unsplittable data. Returns the splits that have too few labels so far."""
    inventory = inventory_of(job.project)
    try:
        check_damage(inventory.without_accepted(index.entries), inventory.max_bad, manifest)
        return check_splits(index.entries, job.project.task, index.classes)
    except PipelineError:
        write_manifest(manifest, index.entries)
        raise
