"""A catalogue's answers for many files, as tables."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from pipeline_alex.console import log
from pipeline_alex.files import write_csv, write_text
from pipeline_alex.matching.assignment import DECISIONS
from pipeline_alex.serving.catalogue import Catalogue
from pipeline_alex.serving.catalogue_index import Match
from pipeline_alex.serving.queries import cached_queries
from pipeline_alex.text import counted

Searches = dict[str, list[Match]]  # by the query's path
_SEARCH_COLUMNS = ("query", "rank", "label", "probability", "cosine", "path")
_LONGEST_SHOWN = 40


def write_assignments(
    catalogue: Catalogue, paths: list[str], out: Path, precision: float, top: int
) -> Counter[str]:
    """Returns how many photos got each decision."""
    catalogue.index.refuse_to_overwrite(out)
    paths, queries = cached_queries(catalogue.model, paths)
    found, top = (
        catalogue.assign_queries([queries], precision, top),
        min(top, len(catalogue.labels)),
    )

    def rows() -> Iterator[list[object]]:
        for path, one in zip(paths, found, strict=True):
            others = (
                cell
                for label, probability in one.runners_up
                for cell in (label, _rounded(probability))
            )
            yield [path, one.label, round(one.confidence, 6), one.decision, *others, one.new_name]

    others = (f"{name}_{rank}" for rank in range(2, top + 1) for name in ("label", "confidence"))
    write_csv(out, ["path", "label", "confidence", "decision", *others, "new_name"], rows())
    counts = Counter(one.decision for one in found)
    summary = ", ".join(f"{counts[decision]:,} {decision}" for decision in DECISIONS)
    log.info(f"wrote {counted(len(paths), 'photo')} to {out}: {summary}")
    log.info(f"To file them, run in the project: pipeline-alex review {shlex.quote(str(out))}")
    return counts


def _search_table(searches: Searches) -> tuple[list[str], list[list[object]]]:
    """A row for each query and item. The table's own columns follow."""
    matches = [(q, n, m) for q, found in searches.items() for n, m in enumerate(found, start=1)]
    others = list({name: None for *_, match in matches for name in match.columns})
    rows: list[list[object]] = [
        [query, rank, match.label, _rounded(match.probability), _rounded(match.cosine), match.path]
        + [match.columns.get(name, "") for name in others]
        for query, rank, match in matches
    ]
    renamed = (f"table_{name}" if name.lower() in _SEARCH_COLUMNS else name for name in others)
    return [*_SEARCH_COLUMNS, *renamed], rows


def write_searches(searches: Searches, out: Path) -> None:
    if out.suffix.lower() == ".json":
        listed = [
            {"query": q, "results": list(map(asdict, found))} for q, found in searches.items()
        ]
        write_text(out, json.dumps(listed, indent=1) + "\n")
    else:
        write_csv(out, *_search_table(searches))
    log.info(f"wrote the results for {counted(len(searches), 'photo')} to {out}")


def search_lines(searches: Searches) -> Iterator[str]:
    """For a terminal: the probability, item, photo and cells. Several queries are each named."""
    for query, found in searches.items():
        if len(searches) > 1:
            yield _one_line(f"{query}:")
        for match in found:
            cells = (f"{name}={_shortened(value)}" for name, value in match.columns.items())
            words = (f"{match.score:.4f}", match.label, match.path, *cells)
            yield "\t".join(map(_one_line, words))


def _shortened(cell: str) -> str:
    return cell if len(cell) <= _LONGEST_SHOWN else f"{cell[: _LONGEST_SHOWN - 1]}…"


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 6)
