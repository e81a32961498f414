"""`pipeline-alex inspect`: the audit, from small batches in a temporary folder."""

import tempfile
from pathlib import Path

from pipeline_alex.config.loading import merged, parse_assignments
from pipeline_alex.data.assemble import find_near_duplicates, finish_batches
from pipeline_alex.data.audit import audit, count_line, mark_leaks
from pipeline_alex.data.batching import plan_batches
from pipeline_alex.data.catalogue import build_catalogue, check_damage
from pipeline_alex.data.decode import Framing
from pipeline_alex.data.manifest import describe_contents
from pipeline_alex.data.packing import Packer
from pipeline_alex.data.splits import check_splits
from pipeline_alex.data.survey import Survey
from pipeline_alex.errors import PipelineError
from pipeline_alex.project.suggest import check_before_sizing, look_at, suggest

_LONGEST_SIDE = 96
_EXAMPLES = 10
_LARGEST_ITEM = 12  # labels that average more photos than this are taken for classes


def inspect_images(images: Path, task: str | None, assignments: list[str]) -> list[str]:
    asked = merged({"images": str(images), "task": task or "match"}, parse_assignments(assignments))
    first = check_before_sizing(asked, "--set")
    facts = look_at(Survey(images, first.index, first.task))
    if task is None and facts.images > _LARGEST_ITEM * facts.labels:
        asked["task"] = "classify"
    config, _ = suggest(facts, asked, "--set")
    survey = Survey(images, config.index, config.task)
    catalogue = build_catalogue(survey, config.seed, None)
    height, width = config.pack.size
    scale = min(1.0, _LONGEST_SIDE / max(height, width))
    size = max(8, round(height * scale)), max(8, round(width * scale))
    framing = Framing(size, config.pack.resize, config.pack.background)
    batches = plan_batches(catalogue.entries, config.task, config.pack.batch_size)
    with tempfile.TemporaryDirectory(prefix="pipeline-alex-") as folder:
        packer = Packer(survey.listing.root, Path(folder), framing, config.task == "match", 0)
        finished, _ = finish_batches(packer, batches, facts.cores)
        contents, ordered = describe_contents(finished, config.task, framing)
        near = find_near_duplicates(Path(folder), contents, finished, ordered)
    mark_leaks(near)
    report = audit(catalogue, near, config.task)
    rows = sum(len(side) for _, record in finished for side in record.rows)
    # Each training batch also keeps a sum of its pixels, four bytes each.
    rows += 4 * sum(batch.split == "train" for batch in batches)
    lines = [
        f"Read {images} as {catalogue.layout}.",
        *catalogue.notes,
        f"For the task {config.task}: {count_line(report, config.task)}.",
        f"Packing at {height}×{width} will need {rows * height * width * 3 / 1e6:,.1f} MB of disk.",
        f"Set aside: {report['set_aside'] or 'nothing'}.",
    ]
    for finding in report["findings"]:
        lines += ["", f"{finding['title']}: {finding['count']:,}"]
        lines += [f"  {example}" for example in finding["examples"][:_EXAMPLES]]
        if finding["count"] > _EXAMPLES:
            lines.append(f"  and {finding['count'] - _EXAMPLES:,} more")
    try:
        check_damage(catalogue.entries, config.pack.max_bad)
        check_splits(catalogue.entries, config.task)
    except PipelineError as error:
        lines += ["", f"A run would stop: {str(error).partition(' results/')[0]}"]
    return lines
