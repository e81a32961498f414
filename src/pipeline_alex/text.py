"""Reading text as editors and spreadsheets save it."""

import math
import string
import unicodedata
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

from pipeline_alex.errors import PipelineError

_SPACES = str.maketrans("\xa0\u202f", "  ")
_WITH_BOM = ["utf_16", "utf_32"]
_WIDE = ["utf_16_le", "utf_16_be"]
_NARROW = ["utf_8", "cp1252"]
_PLAIN = frozenset(string.printable)


def read_text(path: Path, encoding: str | None = None, limit: int | None = None) -> str:
    """The file's text with plain newlines. A byte-order mark overrules `encoding`.

    With a `limit`, only the lines within that many bytes.
    """
    with path.open("rb") as file:
        raw = file.read(limit)
    if is_cut := len(raw) == limit:
        end = max(raw.rfind(b"\n"), raw.rfind(b"\r"), 0)
        raw = raw[: end - end % 4 if b"\0" in raw else end]  # never half a character
    # Almost any bytes pass for unmarked UTF-16, but separators in it leave NULs.
    has_many_nuls = raw[:200].count(0) > len(raw[:200]) / 8
    tried = _WITH_BOM + (_WIDE if has_many_nuls else _NARROW)
    fits = from_bytes(raw, cp_isolation=tried, threshold=math.inf, preemptive_behaviour=False)
    fit = min(fits, key=_unlikeliness, default=None)
    try:
        text = str(fit) if fit and (fit.bom or not encoding) else raw.decode(encoding or "utf-8")
    except UnicodeError:
        raise PipelineError(f"{path} is not text in a known encoding. Save it as UTF-8.") from None
    if "\0" in text:
        raise PipelineError(f"{path} holds NUL bytes, so it is damaged. Save it again as text.")
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    return text.rpartition("\n")[0] if is_cut else text


def _unlikeliness(fit: CharsetMatch) -> tuple[bool, float, bool]:
    """Prefers a BOM, then the most ASCII, then UTF-8. The library's ranking suits prose."""
    start = str(fit)[:1000]
    plain = sum(character in _PLAIN for character in start) / (len(start) or 1)
    return not fit.bom, -plain, fit.encoding != "utf_8"


def composed(name: str) -> str:
    """Unicode NFC with plain spaces, so that names from macOS and Linux compare equal."""
    return name if name.isascii() else unicodedata.normalize("NFC", name).translate(_SPACES)


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("s", "ch")) else "s")
    return f"{count:,} {noun if count == 1 else plural}"
