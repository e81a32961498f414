"""How a project's images, with the corrections applied, differ from its data."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from pipeline_alex.dataset.corrections import CONFIRM, MERGE, RELABEL, SAMPLE, merged_name, spelling
from pipeline_alex.dataset.entry import USED, Entry
from pipeline_alex.dataset.filed import hashes_in_name, name_hash
from pipeline_alex.dataset.layouts.cell_values import label_key
from pipeline_alex.dataset.other_columns import column_for
from pipeline_alex.exporting.products import titled
from pipeline_alex.indexing import index_of
from pipeline_alex.workspace import Project


@dataclass(frozen=True)
class Photo:
    entry: Entry
    given: str  # the label that the data gives it, or ""
    name: str  # of its product
    colour: str
    given_colour: str
    answers: list[str]  # the labels, or the tag cells, that people gave it

    @property
    def is_relabelled(self) -> bool:
        return self.entry.label != self.given

    @property
    def is_recoloured(self) -> bool:
        return label_key(self.colour) != label_key(self.given_colour)


class Changes:
    def __init__(self, project: Project) -> None:
        # Building the index changes these entries.
        parsed = project.scan.parsed.entries
        given = {id(entry): (entry.label, entry.columns, entry.variant) for entry in parsed}
        index = index_of(project, project.scan)
        self.entries = index.entries
        rows = [pin.today for pin in index.pins if pin.today]
        self._merges = {row.target: (row.value, "") for row in rows if row.action == MERGE}
        answers = defaultdict(list)
        for row in rows:
            if row.action in (CONFIRM, SAMPLE, RELABEL):
                answers[row.target].append(row.value)

        name_column, colour_column = (column_for(fact, self.entries) for fact in ("name", "colour"))
        self.photos: list[Photo] = []
        self.excluded: list[Photo] = []  # that the data has under a label
        self._labels: dict[str, set[str]] = defaultdict(set)  # the data's, by `name_hash`
        self._names: dict[str, str] = {}  # by label
        for entry in self.entries:
            label, columns, variant = given.get(id(entry), ("", {}, ""))
            colour = entry.columns.get(colour_column, entry.variant)
            name, said = entry.columns.get(name_column, ""), answers.get(spelling(entry.path), [])
            photo = Photo(entry, label, name, colour, columns.get(colour_column, variant), said)
            if entry.label and entry.status in (USED, "duplicate"):
                self.photos.append(photo)
            elif label and entry.status == "excluded":
                self.excluded.append(photo)
            if name_column in columns:
                self._names[label] = columns[name_column]
            elif name:
                self._names.setdefault(entry.label, name)
            if label:
                for key in (name_hash(entry), *hashes_in_name(entry)):
                    self._labels[key].add(label)
        self.damaged = [
            e for e in self.entries if e.filed and e.status in ("missing", "unreadable")
        ]

    def title(self, label: str) -> str:
        return titled(label, self._names.get(label, ""))

    def merged(self, label: str) -> str:
        return merged_name(label, self._merges)

    @cached_property
    def given(self) -> set[str]:
        """The labels that the data has."""
        return set().union(*self._labels.values())

    @cached_property
    def new_labels(self) -> set[str]:
        return {photo.entry.label for photo in self.photos} - set(map(self.merged, self.given))

    def labels_in_shop(self, photo: Photo) -> set[str]:
        """Those that the data has this photo under, whatever it calls the file.

        A shop may resize an imported photo, or give only its URL. The hash in its name survives.
        """
        return self._labels.get(name_hash(photo.entry), set())
