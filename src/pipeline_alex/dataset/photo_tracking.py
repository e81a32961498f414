"""Finding, among today's images, the photo that a row of the corrections was written about."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from posixpath import basename

from pipeline_alex.dataset.corrections import spelling
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.history import History, SeenFile
from pipeline_alex.dataset.pins import Pin, PinnedFile, PinnedPhoto


class PhotoTracker:
    def __init__(
        self,
        entries: Sequence[Entry],
        history: History,
        pins: Sequence[Pin],
        renamed: Callable[[str], str],
        is_newer_than_rows: Callable[[Entry], bool],
    ) -> None:
        self._history, self._renamed, self._is_newer = history, renamed, is_newer_than_rows
        self.given: Mapping[str, str] = {entry.path: entry.label for entry in entries}
        self._at_path = {spelling(entry.path): entry for entry in entries}
        self._of_photo = defaultdict(list)
        for entry in entries:
            if entry.is_image:
                self._of_photo[entry.photo].append(entry)
        by_presence = sorted(history.files, key=lambda seen: seen.is_present)
        self._seen_at = {spelling(seen.path): seen for seen in by_presence}
        self._pinned_at = {path: found for pin in pins for path, found in pin.photos.items()}

    def at(self, path: str) -> Entry | None:
        return self._at_path.get(path) or self._at_path.get(_as_in_manifest(path))

    def copies_of(self, photo: str) -> list[Entry]:
        return self._of_photo.get(photo, [])

    def labelled_before(self, photo: str) -> tuple[PinnedFile, ...]:
        """The files of this photo that the data gave a label in the last run."""
        files = self._history.by_photo.get(photo, [])
        return tuple(
            PinnedFile(path=s.path, label=s.label) for s in files if s.is_present and s.label
        )

    def pinned(self, path: str) -> PinnedPhoto | None:
        """For a new row: the photo that lay at this path when the row was written."""
        entry = self.at(path)
        seen = self._seen_at.get(path) or self._seen_at.get(_as_in_manifest(path))
        if entry and entry.is_image:
            is_replaced = seen and seen.is_present and seen.photo != entry.photo
            if not (is_replaced and self._is_newer(entry)):
                copies = [
                    self._file(e) for e in self.copies_of(entry.photo) if e.path != entry.path
                ]
                return PinnedPhoto(photo=entry.photo, file=self._file(entry), copies=tuple(copies))
        if seen:
            return self.as_seen(seen.photo, seen.path)
        if earlier := self._pinned_at.get(path):  # a row that was edited after a rename
            return self.as_seen(earlier.photo, earlier.file.path)
        return None

    def as_seen(self, photo: str, path: str) -> PinnedPhoto:
        """The photo as the last run saw it, which is what `review` and the report showed."""
        files: list[SeenFile] = self._history.by_photo.get(photo, [])
        first = files[0] if files else None
        own = next((seen for seen in files if seen.path == path), first)
        others = [seen for seen in files if own and seen.is_present and seen.path != own.path]
        copies = [PinnedFile(path=seen.path, label=seen.label) for seen in others]
        file = PinnedFile(path=path, label=own.label if own else None)
        return self.renamed(PinnedPhoto(photo=photo, file=file, copies=tuple(copies)))

    def renamed(self, pinned: PinnedPhoto) -> PinnedPhoto:
        own, *copies = map(self._renamed_file, (pinned.file, *pinned.copies))
        return pinned.replace(file=own, copies=tuple(copies))

    def followed(self, pinned: PinnedPhoto) -> tuple[PinnedPhoto, list[Entry]]:
        """The pin with today's paths, and the images that its row applies to.

        Those are its own file and any copy that arrived later, but no copy that was already there.
        """
        files, entries = [*pinned.copies, pinned.file], self.copies_of(pinned.photo)
        own = len(files) - 1  # last, so that on a tie the row leaves a copy alone

        def similarity(pair: tuple[int, int]) -> tuple[bool, ...]:
            file, path = files[pair[0]], entries[pair[1]].path
            same_name = basename(file.path) == basename(path)
            return file.path == path, file.label == self.given[path], same_name

        # Equal bytes cannot tell copies apart, so match them greedily by their paths and labels.
        pairs = product(range(len(files)), range(len(entries)))
        matched: dict[int, int] = {}
        for file, entry in sorted(pairs, key=similarity, reverse=True):
            if file not in matched and entry not in matched.values():
                matched[file] = entry
        for file, entry in matched.items():
            files[file] = files[file].replace(path=entries[entry].path)
        images = [entries[matched[own]]] if own in matched else []
        images += [entry for n, entry in enumerate(entries) if n not in matched.values()]
        return pinned.replace(file=files[own], copies=tuple(files[:own])), images

    def _renamed_file(self, file: PinnedFile) -> PinnedFile:
        if not file.label or (label := self._renamed(file.label)) == file.label:
            return file
        return file.replace(label=label, former_labels=(*file.former_labels, file.label))

    def _file(self, entry: Entry) -> PinnedFile:
        return PinnedFile(path=entry.path, label=self.given[entry.path])


def _as_in_manifest(path: str) -> str:
    return path.replace("\\", "/").removeprefix("./")
