"""Cleaning a table's labels: one spelling for each, and no missing-value markers."""

from collections import Counter, defaultdict

from pipeline_alex.dataset.entry import UNLABELLED, Entry
from pipeline_alex.dataset.layouts.cell_values import ROUNDED, label_key
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import counted


def clean_labels(entries: list[Entry], schema: LabelSchema, origin: str) -> list[str]:
    """Changes the entries, and returns notes that say how."""
    rows = Counter(entry.label for entry in entries if entry.label)
    name_counts = schema.name_counts(rows)
    if rounded := next(filter(ROUNDED.fullmatch, name_counts), None):
        raise PipelineError(
            f"{origin}: the label {rounded} is a code that a spreadsheet has rounded, so different "
            "codes would be taken for one. Export the column again, as text."
        )
    missing = set(filter(schema.is_missing, rows))
    respelt = _preferred_spellings(name_counts, missing, schema)
    new_labels = {label: schema.renamed(label, respelt) for label in rows} if respelt else {}
    for entry in entries:
        if entry.label in missing:
            entry.set_aside(UNLABELLED, f"its label is the placeholder {entry.label}")
            entry.label = ""
        entry.label = new_labels.get(entry.label, entry.label)

    notes = []
    if missing:
        count = counted(sum(rows[label] for label in missing), "row")
        notes.append(f"{origin}: {', '.join(sorted(missing)[:5])} means no label, in {count}.")
    if respelt:
        examples = ", ".join(f"{old!r} as {new!r}" for old, new in sorted(respelt.items())[:3])
        notes.append(
            f"{origin}: labels that differ only in case, spaces or a decimal point are read as "
            f"one, such as {examples}."
        )
    return notes


def _preferred_spellings(
    counts: Counter[str], missing: set[str], schema: LabelSchema
) -> dict[str, str]:
    """For each other spelling of a name, the shortest one; or among those, the commonest."""
    by_key = defaultdict(list)
    for name in counts.keys() - missing:
        column, _, value = name.rpartition("=")
        by_key[column.casefold(), label_key(value)].append(name)
    preferred: dict[str, str] = {}
    for (_, key), spellings in by_key.items():
        if len(spellings) > 1 and not schema.case_matters(key, spellings):
            best = min(spellings, key=lambda name: (len(name), -counts[name], name.swapcase()))
            preferred |= {name: best for name in spellings if name != best}
    return preferred
