"""Labels as spreadsheets and typists spoil them."""

import re
from collections import Counter, defaultdict
from unicodedata import normalize

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.reading import LabelKind
from pipeline_alex.dataset.tags import label_of, tags_of, unknown_tags_of
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import counted

_NO_VALUE = re.compile(
    r"#(n/a|nv|[a-z/0]+[!?])|nan|null|n/a|<na>|\\n|\(blank\)|[-?]+", re.IGNORECASE
)
# These can name a class, but hardly a product.
_NO_ITEM = frozenset({"na", "none", "unknown", "undefined", "tbd", "-1"})
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,](0{1,2}|0{4,})")  # 5,000 may be five thousand
ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+\d\d")


def is_no_value(cell: str, kind: LabelKind) -> bool:
    return bool(_NO_VALUE.fullmatch(cell)) or (kind == "item" and cell.lower() in _NO_ITEM)


def label_key(label: str) -> str:
    """Equal for `Hat` and `hat`, and for `3.0` and `3`."""
    if number := _WHOLE_NUMBER.fullmatch(label):
        return number[1]
    return " ".join(normalize("NFKC", label).casefold().split())


def without_leading_zeros(cell: str) -> str:
    """Equal for `007` and `7`. A spreadsheet drops a number's leading zeros when it saves."""
    return cell.lstrip("0") if cell.isdigit() else cell


def mend_labels(entries: list[Entry], kind: LabelKind, origin: str) -> list[str]:
    """Give each label its commonest spelling, and set placeholders aside. Returns notes."""
    whole = Counter(entry.label for entry in entries if entry.label)
    counts = Counter(t for label in whole for t in tags_of(label)) if kind == "tag" else whole
    if rounded := next(filter(ROUNDED.fullmatch, counts), None):
        raise PipelineError(
            f"{origin}: the label {rounded} is a code that a spreadsheet has rounded, so different "
            "codes would be taken for one. Export the column again, as text."
        )
    blanks = {label for label in whole if is_no_value(label, kind)}
    spellings = defaultdict(list)
    for label in counts.keys() - blanks:
        column, _, value = label.rpartition("=")
        spellings[column.casefold(), label_key(value)].append(label)
    mended = new = {
        label: best
        for (_, key), labels in spellings.items()
        if len(labels) > 1 and not case_matters(key, labels, kind)
        for best in [min(labels, key=lambda label: (len(label), -counts[label], label.swapcase()))]
        for label in labels
        if label != best
    }
    if kind == "tag" and mended:
        new = {
            label: label_of((mended.get(t, t) for t in tags_of(label)), unknown_tags_of(label))
            for label in whole
        }
    for entry in entries if blanks or mended else ():
        if entry.label in blanks:
            entry.set_aside("unlabelled", f"its label is the placeholder {entry.label}").label = ""
        entry.label = new.get(entry.label, entry.label)
    notes = []
    if blanks:
        rows = counted(sum(whole[label] for label in blanks), "row")
        notes.append(f"{origin}: {', '.join(sorted(blanks)[:5])} means no label, in {rows}.")
    if mended:
        examples = ", ".join(f"{old!r} as {new!r}" for old, new in sorted(mended.items())[:3])
        notes.append(
            f"{origin}: labels that differ only in case, spaces or a decimal point are read as "
            f"one, such as {examples}."
        )
    return notes


def case_matters(key: str, labels: list[str], kind: LabelKind) -> bool:
    """As it does for single letters, and for generated codes such as `xQ3b`."""
    is_code = any(s not in (s.lower(), s.upper(), s.title(), s.capitalize()) for s in labels)
    return (len(key) == 1 and key.isalpha()) or (kind == "item" and is_code)
