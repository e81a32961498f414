from collections import Counter

from pipeline_alex.console import log
from pipeline_alex.dataset.entry import UNLABELLED, load_entries
from pipeline_alex.dataset.index import ENTRIES
from pipeline_alex.dataset.proposals import DOUBTFUL, MERGES, PROPOSALS, Merger, Proposal
from pipeline_alex.files import digest, digest_file, write_csv, write_json
from pipeline_alex.models.device import explained_memory_errors
from pipeline_alex.packing.audit import Audit
from pipeline_alex.packing.packed import Packed
from pipeline_alex.review.proposal_inputs import proposal_inputs
from pipeline_alex.review.queue import QUESTIONS, ReviewQueue
from pipeline_alex.text import counted
from pipeline_alex.workspace import Job, Project


def propose(job: Job) -> str:
    data = Packed(job.project.results("pack"))
    audit, answers = Audit.read(data.folder), job.project.answers()
    with explained_memory_errors():
        found = job.project.task.proposer().propose(proposal_inputs(job.project, data, answers))
    folder = job.start_writing()
    products = _products(job.project, data)
    rows = (
        row._replace(confidence=round(row.confidence, 4), product=products.get(row.path, ""))
        for row in found.rows
    )
    write_csv(folder / PROPOSALS, Proposal._fields, rows)
    mergers = (row._replace(confidence=round(row.confidence, 4)) for row in found.mergers)
    write_csv(folder / MERGES, Merger._fields, mergers)
    write_json(folder / QUESTIONS, ReviewQueue.of(found, audit, data, answers).stored())

    reasons = Counter(row.reason for row in found.rows)
    log.info(
        f"propose: {counted(reasons[UNLABELLED], 'label')} for unlabelled images, "
        f"{counted(reasons[DOUBTFUL], 'doubt')} and {counted(len(found.mergers), 'merge')}, in "
        f"{folder}. To go through them: pipeline-alex review"
    )
    return digest([digest_file(folder / name) for name in (PROPOSALS, QUESTIONS)])


def _products(project: Project, data: Packed) -> dict[str, str]:
    is_item = project.task.label_kind == "item"
    if (indexed := project.results("index") / ENTRIES).is_file():
        return {e.path: e.label if is_item else e.group for e in load_entries(indexed)}
    # A clone may have pulled only the batches, which name items and no other groups.
    return {
        path: data.names[label]
        for split in (data.splits if is_item else ())
        for path, label in zip(split.paths, split.labels, strict=True)
    }
