"""An image's tags as one label, such as `colour=red|material=cotton|material=wool`."""

import re
from collections.abc import Iterable

NO_TAGS = "(none)"
_UNSURE = "?"  # before a tag that may or may not apply
_PART = re.compile(r"(?:\\.|[^|])+", re.DOTALL)
_SPECIAL = re.compile(r"[\\|]|^\?|^\(none\)$")


def label_of(tags: Iterable[str], unknown: Iterable[str] = ()) -> str:
    sure = set(tags)
    parts = [_escaped(tag) for tag in sorted(sure)]
    parts += [_UNSURE + _escaped(tag) for tag in sorted(set(unknown) - sure)]
    return "|".join(parts) or NO_TAGS


def tags_of(label: str) -> list[str]:
    return [_plain(part) for part in _parts(label) if not part.startswith(_UNSURE)]


def unknown_tags_of(label: str) -> list[str]:
    return [_plain(part[1:]) for part in _parts(label) if part.startswith(_UNSURE)]


def merge_tags(*labels: str) -> str:
    """The union of several labels' tags, or "" if all are unlabelled."""
    if not any(labels):
        return ""
    return label_of(
        (tag for label in labels for tag in tags_of(label)),
        (tag for label in labels for tag in unknown_tags_of(label)),
    )


def column_of(tag: str) -> str:
    column, equals, _ = tag.partition("=")
    return column if equals else ""


def _parts(label: str) -> list[str]:
    return [] if label == NO_TAGS else [p for p in map(str.strip, _PART.findall(label)) if p]


def _escaped(tag: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", tag)


def _plain(part: str) -> str:
    return re.sub(r"\\([\\|?(])", r"\1", part) if "\\" in part else part
