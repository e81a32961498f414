"""An image's tags as one label, such as `colour=red|material=cotton|material=wool`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

UNKNOWN = -1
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


def united(*labels: str) -> str:
    """What several rows say of one image. "" if none of them says anything."""
    if not any(labels):
        return ""
    return label_of(
        (tag for label in labels for tag in tags_of(label)),
        (tag for label in labels for tag in unknown_tags_of(label)),
    )


def column_of(tag: str) -> str:
    column, equals, _ = tag.partition("=")
    return column if equals else ""


@dataclass(frozen=True)
class Vocabulary:
    tags: list[str]
    columns: dict[str, list[int]]  # each one's places in `tags`; plain tags are under ""
    exclusive: list[str]  # the columns that never give an image two values

    @classmethod
    def of(cls, labels: Iterable[str]) -> "Vocabulary":
        each = [tags_of(label) for label in set(labels)]
        tags, columns = sorted({tag for own in each for tag in own}), defaultdict(list)
        for place, tag in enumerate(tags):
            columns[column_of(tag)].append(place)
        several = {c for own in each for c, n in Counter(map(column_of, own)).items() if n > 1}
        return cls(tags, dict(columns), [c for c in columns if c and c not in several])

    def truth(self, label: str) -> list[int]:
        """For each tag 1, 0 or UNKNOWN. A column with no value says nothing of its tags."""
        own, unsure = set(tags_of(label)), set(unknown_tags_of(label))
        said = {"", *map(column_of, own)} if label else set()
        return [
            int(tag in own) if column_of(tag) in said and tag not in unsure else UNKNOWN
            for tag in self.tags
        ]


def _parts(label: str) -> list[str]:
    return [] if label == NO_TAGS else [p for p in map(str.strip, _PART.findall(label)) if p]


def _escaped(tag: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", tag)


def _plain(part: str) -> str:
    return re.sub(r"\\([\\|?(])", r"\1", part) if "\\" in part else part
