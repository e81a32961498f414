"""Following a label through the shop's renames, and through the ways that people spell it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import product

from pipeline_alex.dataset.layouts.cell_values import (
    ROUNDED,
    label_key,
    without_leading_zeros,
)
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.dataset.tags import column_of
from pipeline_alex.errors import PipelineError


def find_renames(
    changes: Iterable[tuple[str, str]], names_in: Callable[[str], list[str]]
) -> dict[str, str]:
    """The new name of each item, class or tag that no photo has any longer.

    `changes` holds each photo's label then and now. The name that most of them got wins.
    """
    kept: set[str] = set()
    lost, gained = Counter[str](), Counter[str]()
    moves: dict[str, Counter[str]] = defaultdict(Counter)
    for (then, now), photos in Counter(changes).items():
        old, new = set(names_in(then)), set(names_in(now))
        kept |= old & new
        gained.update(dict.fromkeys(new - old, photos))
        lost.update(dict.fromkeys(old - new, photos))
        for name in old - new:
            moves[name].update(dict.fromkeys(new - old, photos))
    renames = {}
    for old_name, successors in moves.items():
        if old_name in kept or not successors:
            continue
        # Where several tags changed at once, the successor is the one on the same photos.
        best = max(sorted(successors), key=lambda name: (successors[name], -gained[name]))
        is_one_photo_refiled = successors[best] == 1 and best in kept
        if 2 * successors[best] > lost[old_name] and not is_one_photo_refiled:
            renames[old_name] = best
    return renames


class Renames:
    """How the data's names have changed since the last run."""

    def __init__(
        self, changes: Iterable[tuple[str, str]], names_in: Callable[[str], list[str]]
    ) -> None:
        counted = Counter(changes)
        self.new_names = find_renames(counted.elements(), names_in)
        self._moves: set[tuple[str, str]] = set()
        for then, now in counted:
            old, new = set(names_in(then)), set(names_in(now))
            self._moves.update(product(old - new, new - old))
        in_use = {column_of(name) for _, now in counted for name in names_in(now)}
        self._columns = {column_of(old): column_of(new) for old, new in self.new_names.items()}
        self._columns = {old: new for old, new in self._columns.items() if old not in in_use}

    def of(self, name: str) -> str:
        """A tag that only the corrections have follows its column."""
        if name not in self.new_names and (column := column_of(name)) in self._columns:
            return self._columns[column] + name.removeprefix(column) if column else name
        return self.new_names.get(name, name)

    def followed(self, names: list[str]) -> list[str]:
        """`names` are those that a label has had. It goes back to one if a merge is undone."""
        *former, last = names
        for number, name in enumerate(former):
            if (last, name) in self._moves:
                return names[: number + 1]
        return names if self.of(last) == last else [*names, self.of(last)]


class LabelLookup:
    """The names in use. One that is typed in another case, or through a spreadsheet, is found."""

    def __init__(self, names: Iterable[str], schema: LabelSchema) -> None:
        self._schema, self._names = schema, set[str]()
        self._columns: dict[str, str] = {}
        self._alike: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name in sorted(names):
            self.add(name)

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def add(self, name: str) -> None:
        if name not in self._names:
            self._names.add(name)
            self._alike[_key(name)].append(name)
            self._columns.setdefault(label_key(column_of(name)), column_of(name))

    def in_known_column(self, tag: str) -> str:
        """A new value does not start a second column `Colour` beside `colour`."""
        column = column_of(tag)
        return self._columns.get(label_key(column), column) + tag.removeprefix(column)

    def find(self, written: str, location: str) -> str | None:
        if written in self._names:
            return written
        if ROUNDED.fullmatch(written):
            raise PipelineError(
                f"{location}: {written} is a code that a spreadsheet has rounded. Type it again, "
                "in a column that is formatted as text."
            )
        key = _key(written)
        alike = [
            name
            for name in self._alike.get(key, ())
            if not self._schema.case_matters(key[1], [name, written])
        ]
        if len(alike) > 1:
            raise PipelineError(
                f"{location}: {written!r} could be {' or '.join(map(repr, alike))}. Write the one "
                "that you mean."
            )
        return alike[0] if alike else None


def _key(name: str) -> tuple[str, str]:
    column, _, value = name.rpartition("=")
    return label_key(column), without_leading_zeros(label_key(value))
