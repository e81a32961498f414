"""What people have said of the labels: a small table, written by hand or by `review`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from pipeline_alex.dataset.table_formats import clean
from pipeline_alex.dataset.tables import Table, header_key, read_table
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed, read_text

EXCLUDE, RELABEL, MERGE = "exclude", "relabel", "merge"
CONFIRM = "confirm"  # PATH, LABEL: a person has looked, because the model asked
SAMPLE = "sample"  # PATH, LABEL: the same, of an image that was drawn at random
DIFFER = "differ"  # two paths or labels that do not belong together
KEEP = "keep"  # two paths of nearly the same photo, which both stay
CHECK, RIGHT, WRONG = "check", "right", "wrong"  # PATH, how the model did on a random image
ASSIGN = "assign"  # PATH, LABEL: the model's label, which nobody has checked
NAME = "name"  # LABEL, the name of a product that the data gives none
COLOUR = "colour"  # PATH, the colour that the photo shows
COLUMNS = ("action", "target", "value")
REVIEWED = (CONFIRM, SAMPLE, DIFFER, KEEP, CHECK)
PLACEHOLDER = re.compile(r"new-[0-9a-f]{8}")  # the name that `propose` gives a new product
_ACTIONS = (EXCLUDE, RELABEL, MERGE, *REVIEWED, ASSIGN, NAME, COLOUR)
_VALUES = {
    DIFFER: "the other path or label",
    KEEP: "the other path",
    NAME: "the product's name",
    COLOUR: "the colour",
}


class LabelEditing(Protocol):
    """What a task says about changing a label."""

    def names_in(self, label: str) -> list[str]:
        """The items, classes or tags that it gives an image."""

    def amended(self, label: str, answer: str) -> str:
        """An image's label, or "", after a reviewer's answer."""

    def reverted(self, label: str, answer: str, earlier: str) -> str:
        """The label, with the part that an answer is about as it was in an earlier label."""

    def renamed(self, label: str, names: Mapping[str, str]) -> str:
        """The label after merges, which give some names new ones."""

    def renamed_answer(self, answer: str, names: Mapping[str, str]) -> str:
        """The same for a reviewer's answer."""


class Correction(NamedTuple):
    action: str
    target: str
    value: str = ""


def spelling(name: str) -> str:
    """A path or label as it reads once it has been in the table."""
    text = name.encode(errors="backslashreplace").decode().replace("\r\n", "\n").replace("\r", "\n")
    return composed(clean(text))


def review_answers(rows: Sequence[Correction]) -> list[Correction]:
    """The kinds of row that `review` writes, with the merges, which rename their labels."""
    if not any(row.action in REVIEWED for row in rows):
        return []
    return [row for row in rows if row.action in (*REVIEWED, MERGE)]


def refusals(answers: Sequence[Correction]) -> set[tuple[str, str]]:
    """The pairs that do not belong together, both ways round, and under today's labels."""
    merges = {row.target: (row.value, "") for row in answers if row.action == MERGE}
    pairs = [
        [merged_name(name, merges) for name in row[1:]] for row in answers if row.action == DIFFER
    ]
    return {pair for a, b in pairs for pair in ((a, b), (b, a))}


def read_corrections(path: Path) -> Iterator[tuple[Correction, str]]:
    """Each row, with its place for messages."""
    if (table := corrections_table(path)) is None:
        return
    for row, cells in enumerate(zip(*map(table.cells, COLUMNS), strict=True)):
        action, target, value = map(composed, cells)
        action, location = action.lower(), table.location(row)
        if action not in _ACTIONS:
            raise PipelineError(f"{location}: {action!r} is not one of {', '.join(_ACTIONS)}.")
        if action == CHECK:
            value = value.lower()
        if action == CHECK and value not in (RIGHT, WRONG):
            raise PipelineError(
                f"{location}: {action} needs {RIGHT} or {WRONG} in the value column."
            )
        if action != EXCLUDE and not value:
            lacking = _VALUES.get(action, "the new label")
            raise PipelineError(f"{location}: {action} needs {lacking} in the value column.")
        yield Correction(action, target, value), location


def corrections_table(path: Path) -> Table | None:
    if not path.is_file() or _is_blank(path):
        return None
    return read_table(path, _is_header, "action, target and value")


def _is_blank(path: Path) -> bool:
    return path.suffix != ".xlsx" and path.stat().st_size < 1024 and not read_text(path).strip()


def _is_header(cells: list[str], _: list[str]) -> int:
    return {"action", "target"} <= set(map(header_key, cells))


def merged_name(label: str, merges: dict[str, tuple[str, str]]) -> str:
    """The label after all merges. `merges` gives a label's new name, and that row's location."""
    seen = set()
    while label in merges:
        seen.add(label)
        label, location = merges[label]
        if label in seen:
            raise PipelineError(f"{location}: the merges go in a circle. Delete one of the rows.")
    return label
