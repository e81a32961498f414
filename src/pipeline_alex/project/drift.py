"""What `status` says of the latest runs of `assign`, against the report."""

from collections import Counter
from collections.abc import Iterator

from pipeline_alex.engine.receipts import Receipt
from pipeline_alex.matching.assign_log import ASSIGN_LOG, AssignRun, read_runs
from pipeline_alex.matching.assignment import KNOWN, NEW, UNSURE
from pipeline_alex.matching.drift import SHARES_FILE, Shares, find_drift, read_expected
from pipeline_alex.text import counted
from pipeline_alex.workspace import Project

_POOLED_PHOTOS = 100
_BEYOND_ANY_MIX = (
    "No share of new products gives that in the report, so these photos are probably unlike those "
    "that the model learnt from. File them with review, and then retrain."
)
_OR_NEW_PRODUCTS = (
    "The report assumes that a third of the photos show new products. If your share is far from "
    "that, it may be the cause. If not, file them with review, and then retrain."
)


def drift_notice(project: Project) -> str | None:
    """Only the runs of the project's present model count, and only against its own report."""
    model = _reported_model(project)
    runs = [run for run in read_runs(project.root / ASSIGN_LOG) if run.model == model]
    if not runs:
        return None
    precision, by_precision = runs[-1].precision, read_expected(project.results("evaluate"))
    if (expected := by_precision.get(precision)) is None:
        return (
            f"assign: its last run had --precision {precision}, so it is not compared with the "
            f"report, which has {', '.join(map(str, by_precision))}."
        )
    for counts in _latest_counts([run for run in runs if run.precision == precision]):
        if drift := find_drift(counts, expected):
            return (
                f"assign: its decisions have moved from the report's. Of its last "
                f"{counted(counts.total(), 'photo')}, {_in_words(drift.shares)}. In the report, "
                f"{_in_words(expected.all)}. "
                + (_BEYOND_ANY_MIX if drift.is_beyond_any_mix else _OR_NEW_PRODUCTS)
            )
    return None


def _reported_model(project: Project) -> str | None:
    """The hash of model.pt, if the report is of that model and has whole shares."""
    folder = project.results("evaluate")
    trained, evaluated = Receipt.read(project.results("train")), Receipt.read(folder)
    if not (trained and evaluated and evaluated.upstream.get("train") == trained.result):
        return None
    if SHARES_FILE not in evaluated.files or evaluated.damaged_file(folder, ()):
        return None
    return trained.hashes.get("model.pt")


def _latest_counts(runs: list[AssignRun]) -> Iterator[Counter[str]]:
    """Of the last run, and then of the last few together, since small runs say little alone."""
    pooled: Counter[str] = Counter(runs[-1].decisions)
    if not pooled.total():
        return
    yield pooled.copy()
    seen = {runs[-1].photos}
    for run in reversed(runs):
        if run.photos not in seen:
            if pooled.total() + sum(run.decisions.values()) > _POOLED_PHOTOS:
                break
            seen.add(run.photos)
            pooled.update(run.decisions)
    yield pooled


def _in_words(shares: Shares) -> str:
    return f"{shares[KNOWN]:.0%} were known, {shares[UNSURE]:.0%} unsure and {shares[NEW]:.0%} new"
