"""Resolving a path, id or URL in a table to an image file, however it was typed."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from unicodedata import normalize
from urllib.parse import unquote

from pipeline_alex.dataset.layouts.cell_values import is_missing
from pipeline_alex.dataset.layouts.path_info import PathInfo, parse_folders, split_named
from pipeline_alex.dataset.walk import Listing, has_image_suffix, lost_folders, walk
from pipeline_alex.images.formats import HEAD, image_format
from pipeline_alex.text import composed

_URL = re.compile(r"(https?|s3|gs)://", re.IGNORECASE)
_ABSOLUTE = re.compile(r"[/\\~]|[A-Za-z]:[/\\]|\w+://")
_NUMBER = re.compile(r"0*(\d+)(?:\.0)?")
_BETWEEN_IMAGES = re.compile(r"""['"]?\s*[,;|\n]\s*['"]?|\s+(?=\w+://)""")
# Parts of a query that give a version, size or signature of the same photo.
_SAME_PHOTO = re.compile(
    r"(v|ver|version|t|ts|w|h|width|height|q|quality|format|fit|crop|auto|token|expires|signature"
    r"|key-pair-id|x-amz-[\w-]+|x-goog-[\w-]+)(=.*)?|\d*",
    re.IGNORECASE,
)
_COMMON_NAME = re.compile(
    r"([\W_]*(front|back|rear|side|left|right|top|detail|main|cover|default|image|img|photo|picture"
    r"|pic|product|original|large|full|zoom|thumb|view|alt))*[\W_]*\d{0,2}",
    re.IGNORECASE,
)
_NOWHERE = PathInfo()

Wanted = tuple[str, str]  # a path as it was written, and the split of its row


def is_url(written: str) -> bool:
    return bool(_URL.match(written))


def looks_like_image(written: str) -> bool:
    return has_image_suffix(written) or is_url(written)


class ImageFinder:
    """Lists the images under the root, and finds the one that a table's cell means."""

    def __init__(self, listing: Listing, can_download: bool = False) -> None:
        self.can_download = can_download
        self.root, self.files = listing.root, listing.files
        self.can_list_folder, self.has_listed_folder = not listing.walked, False
        self.lost_folders = lost_folders(listing)
        self.aliases: dict[str, str] = {}  # the ids that one table gives to files, for the others
        self._by_tail: dict[int, dict[str, list[str]]] = {}
        self._is_folder = cache(lambda name: os.path.isdir(os.path.join(listing.root, name)))

    def list_folder(self) -> None:
        """Where `images` is the table alone, list the folder that it lies in."""
        self.can_list_folder, self.has_listed_folder = False, True
        with suppress(OSError):
            self.files = walk(self.root).files
        self._by_tail.clear()
        for name in ("images", "folder_infos"):
            vars(self).pop(name, None)

    @cached_property
    def images(self) -> list[str]:
        return [
            name
            for name, (size, *_) in self.files.items()
            if has_image_suffix(name) or (size > 0 and self._starts_as_image(name, size))
        ]

    @cached_property
    def folder_infos(self) -> dict[str, PathInfo]:
        return parse_folders(dict.fromkeys(name.rpartition("/")[0] for name in self.images))

    def folder_info(self, file: str) -> PathInfo:
        return self.folder_infos.get(file.rpartition("/")[0], _NOWHERE)

    def exists(self, file: str) -> bool:
        return file in self.files or os.path.isfile(os.path.join(self.root, file))

    def find_all(
        self, wanted: Iterable[Wanted], base: str, *, strict: bool = False
    ) -> dict[Wanted, str]:
        """Each file's path from the root, for a table in the folder `base`.

        Unless `strict`, the start of a path may be another machine's. A file is taken only if it
        is the one that fits, and no other path of the table fits it as well.
        """
        found, lost = {}, []
        for key in dict.fromkeys(wanted):
            if file := self._exact(*key, base) or self._by_ending(*key, base):
                found[key] = file
            else:
                lost.append(key)
        if strict or not lost:
            return found
        return found | self._find_moved(lost, found, base)

    def _find_moved(
        self, lost: list[Wanted], found: dict[Wanted, str], base: str
    ) -> dict[Wanted, str]:
        """Matches URLs and another machine's paths to files, by how they end."""
        has_moved = len(found) < len(lost)  # otherwise, a few files are simply missing
        urls = {_identity(written) for written, _ in lost if is_url(written)}
        tails = Counter(tail for url in urls for tail in _tails(url.partition("?")[0]))
        folders = {url.partition("?")[0].rpartition("/")[0] for url in urls}
        are_in_one_folder = len(folders) == 1 and len(urls) > max(1, len(found))
        guesses = {}
        for written, split in lost:
            if not (has_moved or _ABSOLUTE.match(written)):
                continue
            file = self._moved(written, split, base)
            if file is None:
                continue
            if not is_url(written) or _is_same_photo(written, file, tails, are_in_one_folder):
                guesses[written, split] = file
        # A file that two different paths lead to belongs to neither.
        distinct = {(_identity(written), file) for (written, _), file in guesses.items()}
        claims = Counter(file for _, file in distinct)
        claims.update(set(found.values()))
        guesses = {key: file for key, file in guesses.items() if claims[file] == 1}
        if self.can_download and len(set(guesses.values())) < len(urls) / 2:
            # So few matches may be coincidences, and the right photos can be downloaded.
            return {
                (written, split): file
                for (written, split), file in guesses.items()
                if not is_url(written) or _mirrors(written, file)
            }
        return guesses

    def images_in(self, cell: str) -> list[str]:
        """A cell may list several."""
        if cell in self.files:
            return [cell]
        parts = _BETWEEN_IMAGES.split(cell.strip("[]'\",;| "))
        if len(parts) > 1 or cell.startswith("["):
            if all(map(looks_like_image, parts)):
                return parts
            are_known = all(part in self.aliases or self.ending_in(part) for part in parts)
            if are_known and ("|" in cell or not self.ending_in(cell)):
                return parts
        return [] if cell in ("", "[]") or is_missing(cell) else [cell]

    def as_written(self, written: str) -> str:
        """The path normalised, and relative to the root if it lies inside."""
        path = os.path.normpath(written.replace("\\", "/"))
        if os.path.isabs(path):
            inside = os.path.relpath(path, self.root.absolute())
            return path if inside.startswith("..") else inside
        return path

    def ending_in(self, written: str) -> list[str]:
        """The images whose paths end in `written`, in any case, with or without the suffix."""
        parts = _casefolded(written).split("/")
        depth = len(parts)
        if depth not in self._by_tail:
            self._by_tail[depth] = {}
            for name in self.images:
                if len(tail := _casefolded(name).split("/")[-depth:]) == depth:
                    self._by_tail[depth].setdefault(_key(tail), []).append(name)
        fits = self._by_tail[depth].get(_key(parts), [])
        if has_image_suffix(written):
            return [name for name in fits if _casefolded(name).endswith(parts[-1])]
        if len(fits) > 1:  # 7 is not 007 where both exist
            exact = [n for n in fits if _stem(_casefolded(n).rpartition("/")[2]) == parts[-1]]
            return exact or fits
        return fits

    def _exact(self, written: str, split: str, base: str) -> str | None:
        if not base and written in self.files and not (split and self._is_folder(split)):
            return written
        if written in self.aliases or is_url(written):
            return self.aliases.get(written)
        path = self.as_written(_local(written))
        folders = [f for f in (os.path.join(base, split), base) if f and self._is_folder(f)]
        candidates = [*(os.path.normpath(os.path.join(folder, path)) for folder in folders), path]
        if not path.isascii():
            candidates += [
                normalize(form, candidate) for form in ("NFC", "NFD") for candidate in candidates
            ]
        found = next((candidate for candidate in candidates if candidate in self.files), None)
        if found or not (self.can_list_folder or "/" in path):
            return found
        return next((p for p in candidates if os.path.isfile(os.path.join(self.root, p))), None)

    def _by_ending(self, written: str, split: str, base: str) -> str | None:
        if is_url(written):
            return None
        return self._disambiguate(self.ending_in(self.as_written(written).lstrip("/")), split, base)

    def _moved(self, written: str, split: str, base: str) -> str | None:
        parts = _local(written).replace("\\", "/").split("/")
        split = next(filter(None, map(split_named, reversed(parts[:-1]))), split)
        for start in range(max(1, len(parts) - 8), len(parts)):
            if fits := self.ending_in("/".join(parts[start:])):
                file = self._disambiguate(fits, split, base)
                # `/data/test/1.jpg` is not `train/1.jpg`.
                splits = set(map(split_named, parts[:start])) - {""}
                if file and splits and self.folder_info(file).split not in {"", *splits}:
                    return None
                return file
        return None

    def _disambiguate(self, fits: list[str], split: str, base: str) -> str | None:
        """Of several files with one name: the one beside the table, or in the row's split."""
        if len(fits) > 64:  # as with `1.jpg` in every folder
            return None
        if len(fits) > 1 and base:
            fits = [name for name in fits if name.startswith(base + "/")] or fits
        if len(fits) > 1 and split:
            fits = [name for name in fits if name.startswith(split + "/")] or fits
        if len(fits) > 1:
            fits = [name for name in fits if self.folder_info(name).split == (split or "train")]
        return fits[0] if len(fits) == 1 else None

    def _starts_as_image(self, name: str, size: int) -> bool:
        with suppress(OSError), open(os.path.join(self.root, name), "rb") as file:
            return bool(image_format(file.read(HEAD), size))
        return False


def _local(written: str) -> str:
    """A URL as a path."""
    if "://" not in written:
        return written
    return unquote(re.split("[?#]", written.partition("://")[2])[0])


def _identity(written: str) -> str:
    """Equal for two URLs of one photo."""
    query = written.partition("#")[0].partition("?")[2] if is_url(written) else ""
    telling = [part for part in query.split("&") if not _SAME_PHOTO.fullmatch(part)]
    return "?".join([_local(written), *sorted(telling)])


def _tails(path: str) -> list[str]:
    """`c`, `b/c` and `a/b/c`, of `a/b/c`."""
    parts = _casefolded(path).split("/")
    return ["/".join(parts[-depth:]) for depth in range(1, len(parts) + 1)]


def _shared_tail(url: str, file: str) -> str:
    """The end of the URL's path that the file's path ends with too."""
    ours, theirs = _tails(_local(url)), _tails(file)
    shared = [
        a for a, b in zip(ours, theirs, strict=False) if a.split("/")[:-1] == b.split("/")[:-1]
    ]
    return shared[-1]


def _mirrors(url: str, file: str) -> bool:
    """Whether the file also shares the URL's last folder, or lies in no folder."""
    return "/" not in file or "/" in _shared_tail(url, file)


def _is_same_photo(url: str, file: str, tails: Counter[str], in_one_folder: bool) -> bool:
    """Whether the ending that they share is unique in the table, and no name like `front.jpg`."""
    tail = _shared_tail(url, file)
    is_numbered = in_one_folder and _stem(tail)[-1:].isdigit()  # there, `7.jpg` is a whole name
    return tails[tail] == 1 and (is_numbered or not _COMMON_NAME.fullmatch(_stem(tail)))


def _casefolded(path: str) -> str:
    return composed(path).casefold()


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if has_image_suffix(name) else name


def _key(parts: list[str]) -> str:
    """Without the suffix, or the leading zeros that a spreadsheet drops from an id."""
    stem = _stem(parts[-1])
    number = _NUMBER.fullmatch(stem)
    return "/".join([*parts[:-1], number[1] if number else stem])
