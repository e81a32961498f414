"""What people have said of the labels: a small table, written by hand or by `review`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pipeline_alex.dataset.entry import CONFIRMED, UNLABELLED, USED, Entry
from pipeline_alex.dataset.table_formats import clean
from pipeline_alex.dataset.tables import Table, header_key, read_table
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed, read_text

EXCLUDE, RELABEL, MERGE = "exclude", "relabel", "merge"
CONFIRM = "confirm"  # PATH, LABEL: a person has looked, because the model asked
SAMPLE = "sample"  # PATH, LABEL: the same, of an image that was drawn at random
DIFFER = "differ"  # two paths or labels that do not belong together
CHECK, RIGHT, WRONG = "check", "right", "wrong"  # PATH, how the model did on a random image
COLUMNS = ("action", "target", "value")
_REVIEWED = (CONFIRM, SAMPLE, DIFFER, CHECK)
_ACTIONS = (EXCLUDE, RELABEL, MERGE, *_REVIEWED)


class Correction(NamedTuple):
    action: str
    target: str
    value: str = ""


@dataclass
class Corrected:
    notes: list[str] = field(default_factory=list)  # for each row that matched nothing
    answers: list[Correction] = field(default_factory=list)  # the rows of the review's actions
    # Images that an answer gave their first label, by path, with its action.
    first_labelled: dict[str, str] = field(default_factory=dict)
    moved: set[str] = field(default_factory=set)  # and those that it gave another


def spelling(name: str) -> str:
    """A path or label as it reads once it has been in the table."""
    text = name.encode(errors="backslashreplace").decode().replace("\r\n", "\n").replace("\r", "\n")
    return composed(clean(text))


def refusals(answers: Sequence[Correction]) -> set[tuple[str, str]]:
    """The pairs that do not belong together, both ways round, and under today's labels."""
    merges = {row.target: (row.value, "") for row in answers if row.action == MERGE}
    pairs = [[_merged(name, merges) for name in row[1:]] for row in answers if row.action == DIFFER]
    return {pair for a, b in pairs for pair in ((a, b), (b, a))}


def read_corrections(path: Path) -> Iterator[tuple[Correction, str]]:
    """Each row, with its place for messages."""
    if (table := corrections_table(path)) is None:
        return
    for row, cells in enumerate(zip(*map(table.cells, COLUMNS), strict=True)):
        action, target, value = map(composed, cells)
        action, place = action.lower(), table.place(row)
        if action not in _ACTIONS:
            raise PipelineError(f"{place}: {action!r} is not one of {', '.join(_ACTIONS)}.")
        if action == CHECK and (value := value.lower()) not in (RIGHT, WRONG):
            raise PipelineError(f"{place}: {action} needs {RIGHT} or {WRONG} in the value column.")
        if action != EXCLUDE and not value:
            lacking = "the other path or label" if action == DIFFER else "the new label"
            raise PipelineError(f"{place}: {action} needs {lacking} in the value column.")
        yield Correction(action, target, value), place


def corrections_table(path: Path) -> Table | None:
    if not path.is_file() or _is_blank(path):
        return None
    return read_table(path, _is_header, "action, target and value")


def apply_corrections(
    entries: list[Entry], path: Path, amended: Callable[[str, str], str]
) -> Corrected:
    """Change the entries as the table says. `amended` gives a label after an answer."""
    done, rows = Corrected(), list(read_corrections(path))
    by_path = defaultdict(list)
    for entry in entries if rows else ():
        by_path[spelling(entry.path)].append(entry)
    merges: dict[str, tuple[str, str]] = {}  # old label: new label, place
    for (action, target, value), place in rows:
        if action == MERGE and merges.setdefault(target, (value, place))[0] != value:
            raise PipelineError(f"{place}: {target!r} is merged twice. Keep one of the rows.")
        if action in (MERGE, DIFFER, CHECK):
            continue
        found = by_path.get(target) or by_path.get(target.replace("\\", "/").removeprefix("./"))
        if not found:
            done.notes.append(
                f"{place} does nothing: no image has the path {target!r} in the manifest."
            )
        for entry in found or []:
            if action == EXCLUDE:
                entry.set_aside("excluded", f"excluded in {path.name}")
            elif entry.status in (USED, UNLABELLED):
                label = value if action == RELABEL else amended(entry.label, value)
                if action != RELABEL and entry.status == UNLABELLED:
                    done.first_labelled[entry.path] = action
                elif action != RELABEL and label != entry.label:
                    done.moved.add(entry.path)
                entry.label_as(label)
                entry.source = CONFIRMED
    if merges:
        labels = {entry.label for entry in entries} | {value for value, _ in merges.values()}
        done.notes += [
            f"{place} does nothing: there is no label {old!r}."
            for old, (_, place) in merges.items()
            if old not in labels
        ]
        final = {label: _merged(label, merges) for label in merges}
        for entry in entries:
            entry.label = final.get(entry.label, entry.label)
    if any(row.action in _REVIEWED for row, _ in rows):  # merges rename what the others name
        done.answers = [row for row, _ in rows if row.action in (*_REVIEWED, MERGE)]
    return done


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
