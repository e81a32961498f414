"""Which of a table's columns a label is written in."""

from collections import defaultdict
from dataclasses import dataclass

from pipeline_alex.config.schema import Headers
from pipeline_alex.dataset.tags import column_of, tags_of


@dataclass(frozen=True)
class LabelCells:
    headers: Headers  # as in `index.columns.label`
    are_tags: bool

    def of(self, label: str) -> dict[str, list[str]]:
        """The values in each column. A tag that is a column of its own comes under ""."""
        names = tags_of(label) if self.are_tags else [label] * bool(label)
        if isinstance(self.headers, str):
            return {self.headers: names}
        values = defaultdict(list)
        for name in names:
            column = column_of(name)
            values[column].append(name.removeprefix(column and f"{column}="))
        return values
