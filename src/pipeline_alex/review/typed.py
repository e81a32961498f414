"""Reading what a person has typed, and suggesting what they may mean."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from heapq import nsmallest
from unicodedata import normalize

from pipeline_alex.dataset.corrections import spelling
from pipeline_alex.dataset.layouts.cell_values import ROUNDED, is_missing, label_key
from pipeline_alex.dataset.tags import NO_TAGS, label_of
from pipeline_alex.errors import PipelineError

_LONGEST_NAME = 200
_ACCENTS = re.compile("[\u0300-\u036f]")
_BETWEEN_TAGS = re.compile(r"([,|])")


def checked_name(typed: str) -> str:
    name = spelling(typed)
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise PipelineError(f"type a name of 1 to {_LONGEST_NAME} characters, on one line.")
    if is_missing(name) or ROUNDED.fullmatch(name):
        raise PipelineError(f"a table would not keep {name} as a name. Type another, or skip.")
    return name


def known_spelling(name: str, known: Collection[str]) -> str:
    """A name that differs from a known one only in case or spaces is that one."""
    if name in known:
        return name
    key = label_key(name)
    return min((other for other in known if label_key(other) == key), default=name)


def typed_tags(typed: str, prefix: str, known: Collection[str]) -> str:
    """The answer for a column, from its values as the buttons write them: `leather, rubber`."""
    if typed == NO_TAGS:
        return prefix or NO_TAGS
    values: list[str] = []
    for value in _values_in(typed, known):
        values.append(known_spelling(checked_name(value.removeprefix(prefix)), [*known, *values]))
    if not values:
        raise PipelineError("type a value, or several with commas between them.")
    return label_of(prefix + value for value in values)


def _values_in(typed: str, known: Collection[str]) -> Iterator[str]:
    """A known value may have a comma of its own."""
    keys, parts = set(map(label_key, known)), _BETWEEN_TAGS.split(typed)
    while parts:
        longest_first = range(len(parts), 0, -2)  # every other part is a separator
        end = next((n for n in longest_first if label_key("".join(parts[:n])) in keys), 1)
        if value := "".join(parts[:end]).strip():
            yield value
        parts = parts[end + 1 :]


def search_key(text: str) -> str:
    """Equal for `Été` and `ete`."""
    return label_key(_ACCENTS.sub("", normalize("NFKD", text)))


def searchable(labels: Iterable[str], names: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Each label and its name, as `best_matches` compares them."""
    return {label: (search_key(label), search_key(names.get(label, ""))) for label in labels}


def best_matches(text: str, among: Mapping[str, tuple[str, str]], count: int) -> list[str]:
    """The labels that have every word, in themselves or their names. Exact ones come first."""
    wanted = search_key(text)
    words, found = wanted.split(), []
    for label, (key, name) in among.items():
        is_parent = wanted.startswith(f"{key}-")  # of a colour's or a size's own SKU
        if is_parent or all(word in key or word in name for word in words):
            is_start = key.startswith(wanted) or name.startswith(wanted)
            found.append((wanted not in (key, name), not is_start, name or key, label))
    return [label for *_, label in nsmallest(count, found)]
