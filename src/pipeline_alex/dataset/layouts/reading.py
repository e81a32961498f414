"""What every layout returns."""

from dataclasses import dataclass, field
from typing import Literal

from pipeline_alex.dataset.entry import SPLITS, Entry

LabelKind = Literal["item", "class", "tag"]  # what a task wants of a label


@dataclass
class Reading:
    entries: list[Entry]
    description: str
    read: list[str] = field(default_factory=list)  # the tables and lists behind the entries
    notes: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)  # which column gave what; not stored
    folds: dict[str, str] = field(default_factory=dict)  # by file
    product_column: str = ""  # where the labels are classes, and a table also names products
    provisional: bool = False  # it may differ next time, though no file has changed

    def ungrouped_products(self) -> str:
        """The column that should keep products together, where some of the splitting is ours."""
        splits = (
            {entry.split for entry in self.entries if entry.used} if self.product_column else ()
        )
        return self.product_column if splits and splits != set(SPLITS) else ""

    def leak_notice(self) -> str:
        return (column := self.ungrouped_products()) and (
            f"The splits ignore the column {column!r}, so a product's photos can leak from train "
            f"into val and test, and flatter the score. Set index.columns.group to {column!r} to "
            "split again by product, or to null to keep the splits."
        )

    def explanation(self) -> list[str]:
        """For the user to check: what was read, from which columns, and a few examples."""
        used = [entry for entry in self.entries if entry.used]
        examples = {
            entry.path: entry for entry in used[:1] + used[len(used) // 2 :][:1] + used[-1:]
        }
        return self.details + [f"  {path}: {_about(entry)}" for path, entry in examples.items()]


def _about(entry: Entry) -> str:
    facts = {"label": entry.label, "variant": entry.variant, "split": entry.split}
    facts |= {"role": entry.role, "group": entry.group, "box": entry.box_text}
    return ", ".join(f"{name} {value}" for name, value in facts.items() if value)
