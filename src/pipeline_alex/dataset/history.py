"""Every photo that a project has held, by content, with its last name and its split."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pipeline_alex.dataset.entry import Entry, first_split
from pipeline_alex.dataset.lock_files import damaged, read_lock_file, write_lock_file

SPLITS_LOCK = Path("config/splits.lock")


class SeenFile(NamedTuple):
    """A file, as the last run that had it saw it."""

    content: str
    original: str  # as in `Entry`
    path: str
    label: str | None  # that the data gave it, before any correction; None if that is not known
    group: str
    is_present: bool
    splits: dict[str, str]  # by the position of the draw in `History.draws`
    former_label: str  # its last, if it has none now, as when an export leaves its product out

    @property
    def photo(self) -> str:
        return self.original or self.content


class Draw(NamedTuple):
    """The settings that splits were drawn with. Under others, they are drawn again."""

    seed: int
    val: float
    test: float
    by: str  # what stays together: item, group or image


@dataclass
class History:
    files: list[SeenFile] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "History":
        header, rows = read_lock_file(path)
        try:
            return cls(
                [SeenFile(*row) for row in rows], [Draw(**d) for d in header.get("draws", ())]
            )
        except TypeError:
            raise damaged(path) from None

    def save(self, path: Path) -> None:
        header = {"draws": [draw._asdict() for draw in self.draws], "columns": SeenFile._fields}
        write_lock_file(path, header, self.files)

    @cached_property
    def by_photo(self) -> Mapping[str, list[SeenFile]]:
        found = defaultdict(list)
        for seen in self.files:
            found[seen.photo].append(seen)
        return dict(found)

    def number_of(self, draw: Draw) -> str:
        return str(self.draws.index(draw) if draw in self.draws else len(self.draws))

    def same_file(self, entry: Entry) -> SeenFile | None:
        return next((s for s in self.by_photo.get(entry.photo, ()) if s.path == entry.path), None)

    def label_changes(self, entries: Iterable[Entry]) -> Iterator[tuple[str, str]]:
        """The label that each photo had when it was last seen, and the one that it has now."""
        labels: dict[str, dict[str, str]] = defaultdict(dict)
        for entry in entries:
            if entry.label and entry.photo in self.by_photo:
                labels[entry.photo][entry.path] = entry.label
        for photo, by_path in labels.items():
            files = self.by_photo[photo]
            for seen in [seen for seen in files if seen.is_present] or files:
                now = {by_path[seen.path]} if seen.path in by_path else set(by_path.values())
                if (then := seen.label or seen.former_label) and len(now) == 1:
                    yield then, now.pop()

    def updated(
        self, entries: list[Entry], given: Mapping[str, str | None], draw: Draw
    ) -> "History":
        """With today's images. `given` holds the label that the data gives each path."""
        number, images = self.number_of(draw), [entry for entry in entries if entry.is_image]
        in_use = {entry.photo: entry.split for entry in images if entry.used}

        def with_split(splits: dict[str, str], split: str | None) -> dict[str, str]:
            return splits | {number: split} if split else splits

        files = []
        for entry in images:
            same = self.same_file(entry)
            splits = same.splits if same else _first_splits(self.by_photo.get(entry.photo, ()))
            own_split = entry.split if entry.used or entry.status == "duplicate" else ""
            splits = with_split(splits, own_split or in_use.get(entry.photo))
            label = given.get(entry.path)
            former = (same.label or same.former_label) if same and not label else ""
            files.append(
                SeenFile(
                    content=entry.content,
                    original=entry.original,
                    path=entry.path,
                    label=label,
                    group=entry.group,
                    is_present=True,
                    splits=splits,
                    former_label=former,
                )
            )
        # A photo that has gone may come back, and a model has learnt from it meanwhile.
        contents = {entry.content for entry in images}
        files += [
            seen._replace(is_present=False, splits=with_split(seen.splits, in_use.get(seen.photo)))
            for seen in self.files
            if seen.content not in contents
        ]
        files.sort(key=lambda seen: (seen.content, seen.path))
        return History(files, self.draws if draw in self.draws else [*self.draws, draw])


def _first_splits(files: Iterable[SeenFile]) -> dict[str, str]:
    found: dict[str, str] = {}
    for seen in files:
        for number, split in seen.splits.items():
            found[number] = first_split([split, found.get(number, "")])
    return found
