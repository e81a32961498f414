"""`pipeline-alex inspect`: the audit, from small batches in a temporary folder."""

import tempfile
from pathlib import Path

from pipeline_alex.dataset.index import build_index, check_damage
from pipeline_alex.dataset.scan import DatasetScan
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.decode import Framing
from pipeline_alex.packing.assemble import find_near_duplicates, finish_batches
from pipeline_alex.packing.audit import audit, mark_leaks
from pipeline_alex.packing.batching import plan_batches
from pipeline_alex.packing.packer import Packer
from pipeline_alex.project.asking import settled_layout
from pipeline_alex.project.causes import check_enough
from pipeline_alex.project.suggest import look_at, suggest
from pipeline_alex.tasks import task_named

_LONGEST_SIDE = 96
_EXAMPLES = 10
_LARGEST_ITEM = 12  # labels that average more photos than this are taken for classes


def inspect_images(images: Path, task: str | None, assignments: list[str]) -> list[str]:
    command = ["inspect", str(images), *(["--task", task] if task else [])]
    given = {"images": str(images), "task": task or "match"}
    asked, read = settled_layout(images, given, assignments, command)
    facts = look_at(read)
    if task is None and facts.labels and facts.images > _LARGEST_ITEM * facts.labels:
        asked, read = settled_layout(images, given | {"task": "classify"}, assignments, command)
        facts = look_at(read)
    config, _ = suggest(facts, asked, "--set")
    chosen = task_named(config.task)
    scan = DatasetScan(images, config.index, chosen.label_kind)
    index = build_index(scan, chosen, config.seed, None)
    height, width = config.pack.size
    scale = min(1.0, _LONGEST_SIDE / max(height, width))
    size = max(8, round(height * scale)), max(8, round(width * scale))
    framing = Framing(size, config.pack.resize, config.pack.background)
    batches = plan_batches(index.entries, chosen, config.pack.batch_size)
    with tempfile.TemporaryDirectory(prefix="pipeline-alex-") as folder:
        packer = Packer(scan.listing.root, Path(folder), framing, chosen)
        finished, _ = finish_batches(packer, batches, facts.cores)
        near = find_near_duplicates(packer, finished)
    mark_leaks(near)
    report = audit(index, near, chosen)
    rows = sum(len(side) for _, record in finished for side in record.rows)
    # Each training batch also keeps a sum of its pixels, four bytes each.
    rows += 4 * sum(batch.split == "train" for batch in batches)
    lines = [
        f"Read {images} as {index.layout}.",
        *read.parsed_names.explanation(),
        *index.notes,
        f"For the task {config.task}: {report.count_line(chosen.label_kind)}.",
        f"Packing at {height}×{width} will need {rows * height * width * 3 / 1e6:,.1f} MB of disk.",
        f"Set aside: {report.set_aside or 'nothing'}.",
    ]
    for finding in report.findings:
        lines += ["", f"{finding.title}: {finding.count:,}"]
        lines += [f"  {example}" for example in finding.examples[:_EXAMPLES]]
        if finding.count > _EXAMPLES:
            lines.append(f"  and {finding.count - _EXAMPLES:,} more")
    try:
        check_damage(index.entries, config.pack.max_bad)
        check_enough(index, scan, config)
    except PipelineError as error:
        lines += ["", f"A run would stop: {error}"]
    return lines
