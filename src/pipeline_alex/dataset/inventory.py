"""The photos that a catalogue is known to have had, so that it cannot shrink unnoticed.

The workflow and every command that opens a catalogue compare with the same inventory: what the
last `index` found, and whatever a command has seen since.
"""

import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pipeline_alex.console import log
from pipeline_alex.dataset.entry import DAMAGED, LOST, Entry, load_entries
from pipeline_alex.dataset.history import History
from pipeline_alex.dataset.index import ENTRIES, check_damage
from pipeline_alex.dataset.splits import MANY
from pipeline_alex.dataset.walk import Stamp, stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, digest_file, read_json, write_json
from pipeline_alex.text import counted

INVENTORY = "inventory.json"
_FORMAT = 1
_EXAMPLES = 5


class Shrunk(PipelineError):
    """Too many of a catalogue's photos are lost or damaged."""


class Photo(NamedTuple):
    content: str  # `Entry.photo`, which is the same after a photo is saved again
    path: str
    label: str
    # Its label came from the data. One from the corrections may be taken back at will.
    needs_label: bool


@dataclass(frozen=True)
class Known:
    index: str = ""  # a hash of the index that this builds on
    started: int = 0  # when it last forgot its lost photos, in nanoseconds
    photos: tuple[Photo, ...] = ()
    # Damaged files, by `_key`: those that no longer count, and those that the decoder last refused.
    accepted: frozenset[str] = frozenset()
    undecodable: frozenset[str] = frozenset()
    images: str = ""  # the setting that the photos were found under


@dataclass(frozen=True)
class Inventory:
    folder: Path  # where it is kept
    index: Path | None  # a project's results/index
    max_bad: float
    history: Path | None = None  # its recorded splits, which a new clone has before any index
    images: str = ""  # its setting
    accept_command: str = "pipeline-alex accept"

    def check(self, entries: list[Entry], earlier: Known | None = None) -> Known:
        """Refuse too great a loss, and remember the new photos.

        `earlier` is what this process was last given, for where nothing can be stored.
        """
        stored = known = self._read()
        if earlier and earlier.index == stored.index and earlier.started >= stored.started:
            known = earlier
        lost = self._lost(known, entries)
        self._refuse_or_warn(entries, lost, known.accepted)
        accepted = _among(known.accepted, entries)
        known = replace(
            known, photos=(*_photos(entries), *lost), accepted=accepted, images=self.images
        )
        if known != stored:
            with suppress(OSError):  # a server may not be allowed to write
                self._write(known)
        return known

    def check_decoded(self, entries: list[Entry]) -> None:
        """Checks again after decoding. It records the damaged files, since `accept` opens none."""
        known = self._read()
        try:
            self._refuse_or_warn(entries, [], known.accepted)
        except Shrunk:
            if (damaged := _damaged(entries)) != known.undecodable:
                with suppress(OSError):
                    self._write(replace(known, undecodable=damaged))
            raise

    def check_losses(self, entries: list[Entry]) -> None:
        """For `index`. Damage alone is left to `pack`, which finds more and lists it all."""
        known = self._read()
        if lost := self._lost(known, entries):
            self._refuse_or_warn(entries, lost, known.accepted)

    def start_from(self, entries: list[Entry]) -> None:
        """Forget the lost photos, once these entries are saved as the index."""
        self._restart(entries, _among(self._read().accepted, entries))

    def accept(self, entries: list[Entry]) -> int:
        """Take the catalogue as it is. Returns how many images that gives up."""
        known = self._read()
        damaged = _damaged(entries) | _among(known.accepted | known.undecodable, entries)
        self._restart(entries, damaged)
        newly = damaged - known.accepted
        paths = {photo.path for photo in self._lost(known, entries)}
        return len(paths | {entry.path for entry in entries if _key(entry) in newly})

    def without_accepted(self, entries: list[Entry]) -> list[Entry]:
        """For `check_damage`."""
        if not any(entry.status in DAMAGED for entry in entries):
            return entries
        return _without(self._read().accepted, entries)

    def stamps(self) -> list[Stamp]:
        """While these and the images stay the same, so does a refusal."""
        files = [self.folder / INVENTORY, *([self.index / ENTRIES] if self.index else [])]
        return [stamp(file) for file in files]

    def _lost(self, known: Known, entries: list[Entry]) -> list[Photo]:
        """Nothing is lost when `images` is pointed at another data set altogether."""
        if known.images not in ("", self.images):
            earlier = {photo.content for photo in known.photos}
            if not any(entry.photo in earlier for entry in entries):
                return []
        return lost_photos(known.photos, entries)

    def _refuse_or_warn(
        self, entries: list[Entry], lost: list[Photo], accepted: Collection[str]
    ) -> None:
        counting = _with_lost(_without(accepted, entries), lost)
        bad = [entry for entry in counting if entry.status in DAMAGED]
        # Stray photos with no label must not make a loss of labelled ones look small.
        labelled = [entry for entry in counting if entry.label]
        for part in (labelled, counting):
            try:
                check_damage(part, self.max_bad)
            except PipelineError:
                raise Shrunk(self._refusal(part)) from None
        if bad:
            log.warning(
                f"the catalogue lacks {counted(len(bad), 'image')}, "
                f"such as {bad[0].path}: {bad[0].reason}"
            )

    def _refusal(self, entries: list[Entry]) -> str:
        bad = [entry for entry in entries if entry.status in DAMAGED]
        left = [entry for entry in entries if _is_labelled(entry) or entry.is_unlabelled]
        examples = "".join(f"\n  {entry.path}: {entry.reason}" for entry in bad[:_EXAMPLES])
        return (
            f"{len(bad):,} of the catalogue's {len(bad) + len(left):,} images are lost or cannot "
            f"be read, which is over pack.max_bad ({self.max_bad:g}). Restore them, or if the cut "
            f"is meant, run `{self.accept_command}`. The first are:{examples}"
        )

    def _restart(self, entries: list[Entry], accepted: frozenset[str]) -> None:
        started = Known(self._index_digest(), time.time_ns(), _photos(entries), accepted)
        self._write(replace(started, images=self.images))

    def _read(self) -> Known:
        known = Known()
        if stored := self._stored():
            check_format(self.folder / INVENTORY, stored["format"], _FORMAT)
            known = Known(
                index=stored["index"],
                started=stored["started"],
                photos=tuple(Photo(*row) for row in stored["photos"]),
                accepted=frozenset(stored["accepted"]),
                undecodable=frozenset(stored["undecodable"]),
                images=stored["images"],
            )
        index = self._index_digest()
        if self.history and not (stored or index):
            files = (s for s in History.read(self.history).files if s.is_present and s.label)
            photos = {
                s.photo: Photo(s.photo, s.path, s.label or "", needs_label=True) for s in files
            }
            return Known(photos=tuple(photos.values()))
        if index == known.index:
            return known
        # The index has come from elsewhere, as after `dvc checkout`, or has been deleted.
        entries: list[Entry] = []
        with suppress(PipelineError, KeyError, TypeError):  # it is damaged, and will be made again
            entries = load_entries(self.index / ENTRIES) if self.index else []
        return replace(known, index=index, started=0, photos=_photos(entries))

    def _stored(self) -> Any:
        with suppress(OSError):  # the folder may be another user's, or not a folder
            return read_json(self.folder / INVENTORY)

    def _write(self, known: Known) -> None:
        damaged = {"accepted": sorted(known.accepted), "undecodable": sorted(known.undecodable)}
        write_json(self.folder / INVENTORY, {"format": _FORMAT, **vars(known), **damaged})

    def _index_digest(self) -> str:
        if self.index and (self.index / ENTRIES).is_file():
            return digest_file(self.index / ENTRIES)
        return ""


def lost_photos(before: Collection[Photo], entries: list[Entry]) -> list[Photo]:
    """Those that are neither here, nor excluded, nor made up for by a new photo.

    A new photo makes up for one old one: that with its path, or else one of the same item.
    """
    entries = [entry for entry in entries if not entry.filed]
    present = {entry.photo for entry in entries if _is_labelled(entry) or entry.is_unlabelled}
    labels = {entry.photo: entry.label for entry in entries if _is_labelled(entry)}
    excluded = [entry for entry in entries if entry.status == "excluded"]
    excused = {name for entry in excluded for name in (entry.photo, entry.path)}
    gone = [
        photo
        for photo in before
        if photo.content not in (labels if photo.needs_label else present)
        and excused.isdisjoint((photo.content, photo.path))
    ]
    if not gone:
        return []
    old = {photo.content for photo in before}
    new = {content for content in present if content not in old}
    renamed = {photo.label: labels[photo.content] for photo in before if photo.content in labels}
    new_at = {entry.path: entry for entry in entries if entry.photo in new}
    unreplaced = []
    for photo in gone:
        entry = new_at.get(photo.path)
        if entry and entry.photo in new and (entry.photo in labels or not photo.needs_label):
            new.remove(entry.photo)
            renamed.setdefault(photo.label, entry.label)
        else:
            unreplaced.append(photo)

    spare, lost = Counter(labels.get(content, "") for content in new), []
    for photo in unreplaced:
        label = renamed.get(photo.label, photo.label) if photo.label else ""
        if spare[label]:
            spare[label] -= 1
        else:
            lost.append(photo)
    labelled = [photo for photo in lost if photo.label]
    if len(labelled) < sum(bool(photo.label) for photo in before):
        return lost
    # No content, path or label is as it was, so only the number of photos can tell.
    made_up = set(labelled[: len(labels.keys() - old)])
    return [photo for photo in lost if photo not in made_up]


def _photos(entries: list[Entry]) -> tuple[Photo, ...]:
    """Each once. Those with no label count only where a model would learn from them.

    Filed copies do not count, since an undo takes one away. A missing one counts as damaged.
    """
    members = [entry for entry in entries if _is_labelled(entry) and not entry.filed]
    unlabelled = [entry for entry in entries if entry.is_unlabelled]
    if len(unlabelled) > MANY * (len(members) + len(unlabelled)):
        members += unlabelled
    photos: dict[str, Photo] = {}
    for entry in members:
        needs_label = bool(entry.label) and not entry.source
        photos.setdefault(entry.photo, Photo(entry.photo, entry.path, entry.label, needs_label))
    return tuple(photos.values())


def _with_lost(entries: list[Entry], lost: list[Photo]) -> list[Entry]:
    """A lost photo counts once, as a missing one, whatever is left of it."""
    damaged = {entry.path for entry in entries if entry.status in DAMAGED}
    unnoticed = [photo for photo in lost if photo.path not in damaged]
    stripped = {photo.content for photo in unnoticed} & {entry.photo for entry in entries}
    folders = {str(folder) for photo in unnoticed for folder in PurePosixPath(photo.path).parents}
    others = [
        entry
        for entry in entries
        if entry.photo not in stripped and not (entry.reason == LOST and entry.file in folders)
    ]
    taken = {entry.path for entry in entries}
    for photo in unnoticed:
        reason = "it is gone"
        if photo.content in stripped:
            reason = "it has lost its label"
        elif photo.path in taken:
            reason = "a copy of another photo, or one with no label, has taken its place"
        others.append(Entry(photo.path, photo.label).set_aside("missing", reason))
    return others


def _is_labelled(entry: Entry) -> bool:
    return bool(entry.label) and (entry.used or entry.status == "duplicate")


def _key(entry: Entry) -> str:
    return f"{entry.content} {entry.path}"


def _damaged(entries: list[Entry]) -> frozenset[str]:
    return frozenset(_key(entry) for entry in entries if entry.status in DAMAGED)


def _among(keys: frozenset[str], entries: list[Entry]) -> frozenset[str]:
    return keys.intersection(map(_key, entries)) if keys else keys


def _without(accepted: Collection[str], entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if not (entry.status in DAMAGED and _key(entry) in accepted)]
