"""Explaining why a data set has too few labels to split. Usually the layout was misread."""

from collections import Counter

from pipeline_alex.config.schema import Config
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.index import Index, check_damage
from pipeline_alex.dataset.scan import DatasetScan
from pipeline_alex.dataset.splits import check_splits
from pipeline_alex.errors import PipelineError
from pipeline_alex.tasks import task_named


def check_enough(index: Index, scan: DatasetScan, config: Config) -> None:
    try:
        check_splits(index.entries, task_named(config.task), index.classes)
    except PipelineError as symptom:
        check_damage(index.entries, config.pack.max_bad)
        cause = _cause(index.entries, scan)
        but = f", but {cause}" if cause else ""
        lines = [f"{scan.images} was read as {index.layout}{but}."]
        lines += [*scan.parsed_names.explanation(), *index.notes]
        raise PipelineError("\n".join([*lines, str(symptom).removeprefix("images: ")])) from None


def _cause(entries: list[Entry], scan: DatasetScan) -> str:
    settings, used = scan.detected.settings, [entry for entry in entries if entry.used]
    label = settings.columns.get("label")
    is_table = settings.layout in ("table", "lists")
    origin = f"the column {label!r}" if is_table else "the folders"
    remedy = "Name the right column in index.columns.label" if is_table else "Try index.label_depth"
    if settings.layout == "names":
        origin, remedy = "index.pattern", "Correct it"
    sizes = Counter(entry.label for entry in used)
    reasons = Counter(
        e.reason.partition(" as ")[0] for e in entries if not e.used and e.content[:1] == "i"
    )
    if not used and is_table and not label:
        return (
            "no column of it is known to hold labels. If one does, name it in index.columns.label"
        )
    if reasons.total() > len(used):
        reason, count = reasons.most_common(1)[0]
        return f"{count:,} images are set aside ({reason})"
    if len(sizes) == 1:
        return f"by {origin}, every image has the label {min(sizes)!r}. {remedy}"
    if used and len(sizes) == len(used):
        return f"by {origin}, each image has a label of its own. {remedy}"
    if len({entry.group for entry in used}) < 3 and all(entry.group for entry in used):
        return "index.columns.group ties the images into fewer groups than there are splits"
    variants = {(entry.label, entry.variant) for entry in used}
    if scan.label_kind == "item" and len(variants) == len(sizes) and any(v for _, v in variants):
        return "no item has two variants. To match its photos, set index.columns.variant to null"
    return ""
