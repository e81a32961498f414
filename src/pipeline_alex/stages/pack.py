"""Decode each image once, resize it, and write the hickle batches and the manifest."""

from pipeline_alex.console import log
from pipeline_alex.data.assemble import find_near_duplicates, finish_batches, remove_other_batches
from pipeline_alex.data.audit import SET_ASIDE, audit, count_line, mark_leaks
from pipeline_alex.data.batching import Batch, plan_batches
from pipeline_alex.data.catalogue import Catalogue, check_damage
from pipeline_alex.data.decode import Framing
from pipeline_alex.data.entry import Entry, load_entries
from pipeline_alex.data.manifest import describe_contents, write_manifest
from pipeline_alex.data.packed import CONTENTS
from pipeline_alex.data.packing import Packer
from pipeline_alex.data.splits import check_splits
from pipeline_alex.data.survey import images_root
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest_file, read_json, write_json
from pipeline_alex.stages.index import ENTRIES, LAYOUT
from pipeline_alex.stages.project import Job
from pipeline_alex.text import counted


def pack(job: Job) -> str:
    config = job.project.config
    entries, batches, packer = _prepare(job)
    _check(job, entries)  # before the work, for what the index already knows
    finished, packed = finish_batches(packer, batches, job.cores, fresh=job.fresh)
    _check(job, entries)
    remove_other_batches(job.folder, finished)
    contents, ordered = describe_contents(finished, config.task, packer.framing)
    near = []
    if config.pack.near_duplicates:
        near = find_near_duplicates(job.folder, contents, finished, ordered)
    mark_leaks(near)
    write_manifest(job.folder / "manifest.csv", entries)
    for split, stored in contents["splits"].items():
        stored["scored"] = [entry.scored for entry in ordered if entry.split == split]
        if not any(stored["scored"]):
            raise PipelineError(
                f"every image in {split} is a near duplicate of a training image, so there is "
                "nothing to score. Add other images, or set pack.near_duplicates to false."
            )
    write_json(job.folder / CONTENTS, contents)
    layout = read_json(job.project.results("index") / LAYOUT)
    report = audit(Catalogue(entries, **layout), near, config.task)
    write_json(job.folder / "audit.json", report, indent=1)

    log.info(f"pack: packed {packed} of {counted(len(batches), 'batch')}")
    log.info(f"pack: {count_line(report, config.task)}")
    if report["set_aside"]:
        log.info(f"pack: set aside {report['set_aside']}; see {job.folder / 'manifest.csv'}")
    for finding in report["findings"]:
        if finding["title"] != SET_ASIDE:
            log.info(f"pack: audit: {finding['title']}: {finding['count']:,}")
    return digest_file(job.folder / CONTENTS)


def pack_part(job: Job, part: int) -> None:
    """One job's share of the batches. `pack` then finds them finished."""
    _, batches, packer = _prepare(job)
    _, packed = finish_batches(packer, batches[part :: job.project.config.pack.jobs], job.cores)
    log.info(f"pack: job {part} packed {counted(packed, 'batch')}")


def _prepare(job: Job) -> tuple[list[Entry], list[Batch], Packer]:
    config = job.project.config
    entries = load_entries(job.project.results("index") / ENTRIES)
    framing = Framing.of(config.pack.model_dump())
    images = images_root(job.project.images)
    packer = Packer(images, job.folder, framing, config.task == "match", job.revision)
    return entries, plan_batches(entries, config.task, config.pack.batch_size), packer


def _check(job: Job, entries: list[Entry]) -> None:
    try:
        check_damage(entries, job.project.config.pack.max_bad)
        check_splits(entries, job.project.config.task)
    except PipelineError:
        write_manifest(job.folder / "manifest.csv", entries)
        raise
