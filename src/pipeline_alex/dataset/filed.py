"""Photos from outside the project, which review has filed under a product.

Each is copied to the project's folder `filed/`, under the hash of its bytes. A copy is part of the
data only while a row of the corrections names it, and until the shop has the same photo:

    confirm,filed/<hash>.jpg,MH01           a person chose the product
    assign,filed/<hash>.jpg,MH01            the model did, and nobody looked
    colour,filed/<hash>.jpg,Blue
    name,new-3fa81c07,Trail jacket          of a product that was started in review

`Entry.filed` is set for a copy that the shop does not have. Its file is `root / entry.file`, like
any other entry's. `column_for` in other_columns.py says where names and colours are.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline_alex.dataset.corrections import Correction
from pipeline_alex.dataset.entry import UNLABELLED, Entry
from pipeline_alex.dataset.hashing import Content, FileKind, hash_bytes, hash_files
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest, replacing
from pipeline_alex.images.formats import HEAD, image_format

FILED = "filed"
_PATH = re.compile(rf"{FILED}/(?P<hash>[0-9a-f]{{32}})\.[a-z0-9]+")
_NAME_HASH_LENGTH = 12
_NAME_HASH = re.compile(rf"-([0-9a-f]{{{_NAME_HASH_LENGTH}}})(?![0-9a-f])")
_SUFFIXES = {"JPEG": "jpg", "JPEG2000": "jp2", "HEIF": "heic", "TIFF": "tif"}


def filed_path(photo: Path) -> str:
    """The path that rows use for this photo. It depends on its bytes alone. Nothing is copied."""
    with _read(photo) as data:
        return _path_of(data)


def new_label(path: str) -> str:
    """The placeholder for a product that is started with the photo at this `filed_path`."""
    return f"new-{digest(path)[:8]}"


def name_hash(entry: Entry) -> str:
    """The part of an exported photo's name that tells which photo it is."""
    return entry.photo.removesuffix(entry.box_text)[-_NAME_HASH_LENGTH:]


def hashes_in_name(entry: Entry) -> list[str]:
    """Any `name_hash` in the name of a shop's photo. It survives whatever the shop does to that."""
    return _NAME_HASH.findall((entry.url or entry.file).rpartition("/")[2])


class FiledPhotos:
    """A project's copies. Hold the corrections while you change them, and until rows are added."""

    def __init__(self, project: Path, scratch: Path, images: Path) -> None:
        self.project, self.folder, self._images = project, project / FILED, images
        self._scratch, self._discarded = scratch, scratch / "discarded"

    def add(self, photo: Path) -> str:
        """Copies the photo in, unless it is there already. Returns its `filed_path`."""
        if self.folder.resolve().is_relative_to(self._images.resolve()) and not (
            self.project.resolve().is_relative_to(self._images.resolve())
        ):
            raise PipelineError(
                f"review keeps its copies in {self.folder}, and your images are there. Move them "
                "to another folder, and correct `images` in config/config.yaml."
            )
        with _read(photo) as data:
            copy = self.project / (path := _path_of(data))
            (self._discarded / copy.name).unlink(missing_ok=True)
            if not (copy.is_file() and copy.read_bytes() == data):
                # It is written elsewhere, since DVC may be versioning the folder just now.
                with replacing(whole := self._scratch / copy.name, durable=True) as partial:
                    partial.write_bytes(data)
                self.folder.mkdir(exist_ok=True)
                shutil.move(whole, copy)
        return path

    def contents(self) -> set[str]:
        """The `Entry.content` of each copy."""
        return {Content(FileKind.IMAGE, copy.stem).stored() for copy in self.folder.glob("*")}

    def discard(self, path: str) -> None:
        """After an undo. The next `index` deletes the copy, unless a row still names it.

        It cannot go at once, because a run that began before the undo may yet read it.
        """
        if _PATH.fullmatch(path):
            self._discarded.mkdir(parents=True, exist_ok=True)
            (self._discarded / Path(path).name).touch()

    def delete_discarded(self, rows: Iterable[Correction]) -> None:
        notes = list(self._discarded.glob("*"))
        named = _paths_in(rows) if notes else {}
        for note in notes:
            if (path := f"{FILED}/{note.name}") not in named:
                (self.project / path).unlink(missing_ok=True)
                note.unlink()


class NamedCopies:
    """The copies that some rows name, as entries with no label yet."""

    def __init__(self, project: Path, rows: Iterable[Correction], cache: Path | None) -> None:
        hashes = _paths_in(rows)
        stamps = {path: stamp(project / path) for path in hashes}
        found = hash_files(project, stamps, cache and cache / "filed.json") if stamps else {}
        # What was found in place of each copy that is missing or altered.
        self.damaged = {path: c for path, c in found.items() if c.digest != hashes[path]}
        self.entries = {
            path: Entry(
                os.path.abspath(project / path),
                content=Content(FileKind.IMAGE, hashed).stored(),
                filed=path,
            ).set_aside(UNLABELLED, "")
            for path, hashed in hashes.items()
        }

    def mark_damage(self) -> None:
        for path, found in self.damaged.items():
            entry = self.entries[path]
            entry.content, entry.original = FileKind.MISSING.value, ""
            if entry.used and found.kind is FileKind.MISSING:
                entry.set_aside("missing", "the filed copy does not exist; run `dvc pull`")
            elif entry.used:
                entry.set_aside("unreadable", "the filed copy is damaged; file the photo again")


def copies_by_name_hash(project: Path, root: Path) -> dict[str, str]:
    """Each copy's path from the images' root, which stays true in a clone."""
    folder = os.path.relpath(os.path.realpath(project / FILED), os.path.realpath(root))
    copies = (project / FILED).glob("*")
    return {copy.stem[-_NAME_HASH_LENGTH:]: f"{folder}/{copy.name}" for copy in copies}


def _paths_in(rows: Iterable[Correction]) -> dict[str, str]:
    """Each copy's path, with the hash that its bytes should have."""
    found = (_PATH.fullmatch(cell) for row in rows for cell in (row.target, row.value))
    return {match[0]: match["hash"] for match in found if match}


def _path_of(data: bytes) -> str:
    kind = image_format(data[:HEAD], len(data)) or "img"
    suffix = "avif" if data[4:11] == b"ftypavi" else _SUFFIXES.get(kind, kind.lower())
    return f"{FILED}/{hash_bytes(data).digest}.{suffix}"


@contextmanager
def _read(photo: Path) -> Iterator[bytes]:
    from pipeline_alex.images.opening import BadImage, file_bytes

    try:
        with file_bytes(photo) as data:
            yield data
    except BadImage as error:
        raise PipelineError(
            f"{photo} cannot be filed ({error.reason}). Restore it, or run assign again."
        ) from error
