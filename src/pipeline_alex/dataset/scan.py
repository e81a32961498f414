"""The dataset scan: the files in `images` now, their hashes, and the layout that labels them."""

import marshal
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from pipeline_alex.config.loading import CONFIG_FILE
from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.config.stored import stored_settings
from pipeline_alex.dataset.detect import DetectedLayout, detect
from pipeline_alex.dataset.detect.saved_layout import SavedLayout
from pipeline_alex.dataset.hashing import Content, FileKind, forget_hash, hash_files, is_settled
from pipeline_alex.dataset.layouts import is_complete, read_layout
from pipeline_alex.dataset.layouts.ignored_images import has_products, set_shared_aside
from pipeline_alex.dataset.layouts.label_schema import SCHEMAS, LabelKind, LabelSchema
from pipeline_alex.dataset.layouts.parsed import ParsedLayout
from pipeline_alex.dataset.tables import LIST_SUFFIXES, TABLE_SUFFIXES
from pipeline_alex.dataset.walk import Listing, Stamp, stamp, walk
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest, read_json, write_json
from pipeline_alex.text import composed

if TYPE_CHECKING:
    from pipeline_alex.dataset.download import Downloads

DOWNLOADS = "downloaded"  # a project's folder for the photos that came from URLs
_MEMO = 3  # the form of scan.json


class NoImages(PipelineError):
    """`images` is missing or empty."""


def images_root(images: Path) -> Path:
    """The folder that entries' paths start from."""
    return images.parent if images.is_file() else images


@dataclass
class DatasetScan:
    """Lazy steps, in order: `listing`, `detected`, `parsed_names`, `contents` and `parsed`."""

    images: Path
    settings: IndexSettings
    label_kind: LabelKind
    project: Path | None = None  # never listed, even if it lies among the images
    cache: Path | None = None
    offline: bool = False  # as for a dry run: nothing is downloaded
    # What `digest` finds on its way.
    files_seen: int = field(default=0, init=False)

    @property
    def schema(self) -> LabelSchema:
        return SCHEMAS[self.label_kind]

    @cached_property
    def listing(self) -> Listing:
        images = self.images
        if images.is_file():
            if not images.name.lower().endswith(TABLE_SUFFIXES + LIST_SUFFIXES):
                raise PipelineError(
                    f"images: {images} is a file, but not a table or a list. "
                    "Give a folder or a table; unpack an archive first."
                )
            self.settings = self.settings.model_copy(update={"table": images.name})
            return Listing(images.parent, {images.name: stamp(images)}, walked=False)
        if not images.is_dir():
            raise NoImages(f"images: {images} does not exist. Give the path of your images.")
        if self.project and images.resolve() == self.project.resolve():
            raise PipelineError(
                "images is the project folder itself. Keep the images in a folder of their own."
            )
        listing = walk(images, avoid=self.project)
        if not listing.files:
            raise NoImages(f"images: {images} is empty. Give the path of your images.")
        return listing

    @cached_property
    def detected(self) -> DetectedLayout:
        """The settings, with all that they leave open filled in."""
        listing = self.listing  # it may name the table in the settings
        if is_complete(self.settings):
            return DetectedLayout(self.settings, [])
        if memory := self._memory:
            return memory.recall(listing)
        return detect(listing, self.settings, self.label_kind)

    @cached_property
    def parsed_names(self) -> ParsedLayout:
        """The layout as paths and tables alone give it, before any image is hashed."""
        parsed = read_layout(self.listing, self.detected.settings, self.schema, self.project)
        parsed.details += self.detected.notes
        if self.settings.download:
            self._download(parsed)
        return parsed

    @cached_property
    def parsed(self) -> ParsedLayout:
        """The parsed layout, with the pictures that many products share set aside."""
        parsed = self.parsed_names
        contents = self.contents if has_products(parsed, self.schema) else {}
        digests = {name: content.digest for name, content in contents.items() if content.is_image}
        set_shared_aside(parsed, self.schema, digests)
        parsed.entries = self.schema.merge_rows(parsed.entries)
        return parsed

    def remember(self) -> None:
        """Have the project read the images this way from now on."""
        found = self.detected.settings
        if not is_complete(self.settings) and (memory := self._memory):
            memory.keep(found)

    def check_downloads(self) -> None:
        """Fetch the photos that are lacking, and again those that have changed on their server."""
        if self.settings.download and not self.offline:
            entries = self.parsed_names.entries
            self._downloads.revalidate({entry.url: None for entry in entries if entry.url})

    @cached_property
    def contents(self) -> dict[str, Content]:
        """The hash of every file, by its path from the root."""
        return hash_files(
            self.listing.root, self._stamps, self.cache and self.cache / "hashes.json"
        )

    def digest(self, revision: int) -> str:
        """A hash of all names and bytes. While no file's stamp changes, no file is opened."""
        memo_path = self.cache and self.cache / "scan.json"
        memo = read_json(memo_path) if memo_path else None
        if memo and memo["state"] == self._state(self._with(memo["outside"]), revision):
            self.files_seen = memo["files_seen"]
            return str(memo["digest"])
        self.files_seen = max(len(self._stamps), len(self.parsed.entries))
        settled = all(map(is_settled, self._stamps.values())) and not self.parsed.provisional
        lines = sorted(f"{composed(name)}\0{c.stored()}" for name, c in self.contents.items())
        result = xxhash.xxh3_64_hexdigest("\0".join(lines).encode(errors="surrogateescape"))
        if memo_path and settled and Content(FileKind.DENIED) not in self.contents.values():
            state = self._state(self._stamps, revision)
            found = {"digest": result, "files_seen": self.files_seen}
            write_json(memo_path, {"state": state, "outside": self._outside, **found})
        return result

    def forget(self, name: str) -> None:
        """Have the next run read this file again, whatever its stamp."""
        if self.cache:
            forget_hash(self.cache / "hashes.json", name)
            (self.cache / "scan.json").unlink(missing_ok=True)

    @property
    def _memory(self) -> SavedLayout | None:
        home = self._home
        return SavedLayout(home, self.images, self.settings, self.label_kind) if home else None

    @property
    def _home(self) -> Path | None:
        """The project, unless `init` has yet to make it."""
        return self.project if self.project and (self.project / CONFIG_FILE).is_file() else None

    @cached_property
    def _downloads(self) -> "Downloads":
        from pipeline_alex.dataset.download import Downloads

        return Downloads(self._home and self._home / DOWNLOADS, self.cache)

    def _download(self, parsed: ParsedLayout) -> None:
        remote = [entry for entry in parsed.entries if entry.url]
        downloads, urls = self._downloads, dict.fromkeys(entry.url for entry in remote)
        failures = {} if self.offline else downloads.fetch(urls)
        parsed.provisional |= self.offline or any(f.is_transient for f in failures.values())
        root = os.path.realpath(self.listing.root)
        for entry in remote:
            # A relative path stays true in a clone.
            entry.file = os.path.relpath(downloads.file(entry.url), root)
            if failure := failures.get(entry.url):
                entry.set_aside(failure.status, failure.reason)

    @cached_property
    def _outside(self) -> list[str]:
        """Files that a table or list names, and the walk did not meet."""
        named = {entry.file for entry in self.parsed_names.entries} | set(self.parsed_names.read)
        return sorted(named - self.listing.files.keys())

    @cached_property
    def _stamps(self) -> dict[str, Stamp]:
        return self._with(self._outside)

    def _with(self, outside: list[str]) -> dict[str, Stamp]:
        root = self.listing.root
        return self.listing.files | {name: stamp(os.path.join(root, name)) for name in outside}

    def _state(self, stamps: dict[str, Stamp], revision: int) -> str:
        files = xxhash.xxh3_64_hexdigest(marshal.dumps(stamps, 2))
        return digest([files, stored_settings(self.settings), self.label_kind, revision, _MEMO])
