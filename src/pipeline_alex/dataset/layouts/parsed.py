"""The parsed layout: what every reader returns."""

from dataclasses import dataclass, field

from pipeline_alex.dataset.entry import Entry


@dataclass
class ParsedLayout:
    entries: list[Entry]
    description: str
    read: list[str] = field(default_factory=list)  # the tables and lists behind the entries
    notes: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)  # which column gave what; not stored
    folds: dict[str, str] = field(default_factory=dict)  # by file
    provisional: bool = False  # it may differ next time, though no file has changed

    def explanation(self) -> list[str]:
        """For the user to check: what was read, from which columns, and a few examples."""
        used = [entry for entry in self.entries if entry.used]
        first_middle_last = [used[0], used[len(used) // 2], used[-1]] if used else []
        examples = {entry.path: entry for entry in first_middle_last}
        return self.details + [f"  {path}: {_about(entry)}" for path, entry in examples.items()]


def _about(entry: Entry) -> str:
    facts = {"label": entry.label, "variant": entry.variant, "split": entry.split}
    facts |= {"role": entry.role, "group": entry.group, "box": entry.box_text}
    return ", ".join(f"{name} {value}" for name, value in facts.items() if value)
