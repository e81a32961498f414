"""The user's answers to the audit: a small table that excludes, relabels and merges."""

from collections import defaultdict
from pathlib import Path

from pipeline_alex.dataset.entry import UNLABELLED, USED, Entry
from pipeline_alex.dataset.tables import header_key, read_table
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed, read_text

_COLUMNS = ("action", "target", "value")
_ACTIONS = ("exclude", "relabel", "merge")


def apply_corrections(entries: list[Entry], path: Path) -> list[str]:
    """Change the entries as the table says. Returns a note for each row that matched nothing."""
    if not path.is_file() or _is_blank(path):
        return []
    table = read_table(path, _is_header, "action, target and value")
    if not table.lines:
        return []
    by_path = defaultdict(list)
    for entry in entries:
        by_path[composed(entry.path)].append(entry)
    merges: dict[str, tuple[str, str]] = {}  # old label: new label, place
    notes = []
    for row, cells in enumerate(zip(*map(table.cells, _COLUMNS), strict=True)):
        action, target, value = map(composed, cells)
        action, place = action.lower(), table.place(row)
        if action not in _ACTIONS:
            raise PipelineError(f"{place}: {action!r} is not one of {', '.join(_ACTIONS)}.")
        if action != "exclude" and not value:
            raise PipelineError(f"{place}: {action} needs the new label in the value column.")
        if action == "merge":
            if merges.setdefault(target, (value, place))[0] != value:
                raise PipelineError(f"{place}: {target!r} is merged twice. Keep one of the rows.")
            continue
        found = by_path.get(target) or by_path.get(target.replace("\\", "/").removeprefix("./"))
        if not found:
            notes.append(f"{place} does nothing: no image has the path {target!r} in the manifest.")
        for entry in found or []:
            if action == "exclude":
                entry.set_aside("excluded", f"excluded in {path.name}")
            elif entry.status in (USED, UNLABELLED):
                entry.label_as(value)
    labels = {entry.label for entry in entries} | {value for value, _ in merges.values()}
    notes += [
        f"{place} does nothing: there is no label {old!r}."
        for old, (_, place) in merges.items()
        if old not in labels
    ]
    final = {label: _merged(label, merges) for label in merges}
    for entry in entries:
        entry.label = final.get(entry.label, entry.label)
    return notes


def _is_blank(path: Path) -> bool:
    return path.suffix != ".xlsx" and path.stat().st_size < 1024 and not read_text(path).strip()


def _is_header(cells: list[str], _: list[str]) -> int:
    return {"action", "target"} <= set(map(header_key, cells))


def _merged(label: str, merges: dict[str, tuple[str, str]]) -> str:
    seen = set()
    while label in merges:
        seen.add(label)
        label, place = merges[label]
        if label in seen:
            raise PipelineError(f"{place}: the merges go in a circle. Delete one of the rows.")
    return label
