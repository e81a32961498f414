"""Reading text as editors and spreadsheets save it."""

import codecs
import unicodedata
from pathlib import Path

from pipeline_alex.errors import PipelineError

_SPACES = str.maketrans("\xa0\u202f", "  ")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text with plain newlines. Unmarked bytes that are not UTF-8 are Windows-1252."""
    raw = path.read_bytes()
    encoding = next((name for mark, name in _MARKS if raw.startswith(mark)), encoding)
    if encoding is None and raw[:200].count(0) > len(raw[:200]) / 8:
        encoding = "utf-16-le" if raw[1:200:2].count(0) > raw[0:200:2].count(0) else "utf-16-be"
    for candidate in [encoding] if encoding else ["utf-8", "cp1252"]:
        try:
            text = raw.decode(candidate)
        except UnicodeDecodeError:
            continue
        if "\0" in text:
            raise PipelineError(f"{path} holds NUL bytes, so it is damaged. Save it again as text.")
        return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    raise PipelineError(f"{path} is not text in a known encoding. Save it as UTF-8.")


def composed(name: str) -> str:
    """One spelling of what looks the same: macOS's and Linux's accents, and no-break spaces."""
    return name if name.isascii() else unicodedata.normalize("NFC", name).translate(_SPACES)


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("s", "ch")) else "s")
    return f"{count:,} {noun if count == 1 else plural}"
