"""Listing a folder: every file once, without junk and without following a loop."""

import mimetypes
import os
from dataclasses import dataclass, field
from pathlib import Path

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".gif", ".bmp"),
    *(".webp", ".avif", ".heic", ".heif", ".tif", ".tiff", ".apng", ".dib"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx"),
    *(".tga", ".pcx", ".qoi", ".sgi", ".psd", ".dds", ".ico"),
)
_JUNK = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", "$recycle.bin"})
_JUNK_REASON = "hidden or system file"

# Size, times and inode: if these are unchanged, so are the bytes.
Stamp = tuple[int, int, int, int]
NO_STAMP: Stamp = (-1, 0, 0, 0)


@dataclass
class Listing:
    root: Path
    files: dict[str, Stamp] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # path: why
    walked: bool = True  # or else it holds only the table that `images` is


def stamp(path: str | os.PathLike[str]) -> Stamp:
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return NO_STAMP
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def walk(root: Path, *, avoid: Path | None = None) -> Listing:
    """List `root` in name order. `avoid` is a folder to stay out of, such as the project's own."""
    listing = Listing(root)
    avoided = os.path.realpath(avoid) if avoid else None

    def visit(folder: str, prefix: str, above: tuple[str, ...]) -> None:
        with os.scandir(folder) as scan:
            children = sorted(scan, key=lambda child: child.name)
        for child in children:
            name = child.name
            path = prefix + name
            if name[0] == "." or name.startswith("~$") or name.lower() in _JUNK:
                listing.skipped[path] = _JUNK_REASON
            elif not _is_folder(child):
                if child.is_symlink() or child.is_file():
                    listing.files[path] = stamp(child.path)
                else:
                    listing.skipped[path] = "not a regular file"
            elif (real := os.path.realpath(child.path)) == avoided:
                continue
            elif any(f"{outer}/".startswith(real.rstrip("/") + "/") for outer in above):
                listing.skipped[path] = "a link back to a folder above it"
            else:
                visit(child.path, path + "/", (*above, real))

    visit(str(root), "", (os.path.realpath(root),))
    return listing


def lost_folders(listing: Listing) -> list[str]:
    """Links to nothing that are not named like files, as a disk that is not mounted leaves."""
    return [
        name
        for name, file_stamp in listing.files.items()
        if file_stamp == NO_STAMP
        and not (has_image_suffix(name) or mimetypes.guess_type(name)[0])
        and not os.path.islink(os.path.realpath(listing.root / name))  # a loop
    ]


def _is_folder(child: os.DirEntry[str]) -> bool:
    try:
        return child.is_dir()
    except OSError:  # a link to itself
        return False
