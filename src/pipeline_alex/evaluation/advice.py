"""The few next steps that this run's evidence supports, each with its commands."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline_alex.dataset.proposals import DOUBTFUL, MERGES, PROPOSALS
from pipeline_alex.dataset.scan import images_root
from pipeline_alex.dataset.splits import SCORED_AS_BEFORE
from pipeline_alex.evaluation.metrics import Metrics
from pipeline_alex.evaluation.weak_groups import WeakGroup
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.packing.audit import Audit
from pipeline_alex.packing.manifest import MANIFEST
from pipeline_alex.tasks.parts import Evaluator
from pipeline_alex.text import counted
from pipeline_alex.training.snapshots import HISTORY
from pipeline_alex.workspace import Project

_RUN = "snakemake --cores 8"
_WORTHWHILE, _MEMORISED, _GOOD_ENOUGH = 0.01, 0.1, 0.99
_SAFE_RATE = 1e-4  # at or below it, a model that gives one answer has only learnt too little
_PROBABLE = 0.5  # lesser doubts never run out, so they alone make no step


@dataclass(frozen=True)
class Step:
    title: str
    reason: str
    commands: tuple[str, ...]


@dataclass(frozen=True)
class Evaluation:
    project: Project
    model: Checkpoint
    evaluator: Evaluator
    metrics: Metrics
    audit: Audit
    weak_groups: list[WeakGroup]
    unlabelled: int  # photos
    has_proposals: bool  # that are up to date

    def next_steps(self) -> list[Step]:
        """The cheapest first. A report with a warning always has one."""
        if self.evaluator.collapse() and (rate := self.project.config.train.lr) > _SAFE_RATE:
            commands = f"pipeline-alex set train.lr={rate / 10:.3g}", _RUN
            return [Step("Lower the learning rate", "Too high a rate causes a collapse.", commands)]
        steps = list(self._review())
        if is_poor := self.metrics.test[self.evaluator.lead] < _GOOD_ENOUGH:
            steps += self._more_time()
        if reasons := " ".join(self._reasons_for_photos(is_poor)):
            folder, layout = images_root(self.project.images), self.audit.layout
            how = f"Put new photos in {folder}, and label them like the others, in {layout}."
            steps.append(Step("Add labelled photos", f"{reasons} {how}", (_RUN,)))
        return steps

    def reviewed_test_photos(self) -> int:
        """Those whose label review has changed."""
        with (self.project.results("pack") / MANIFEST).open(encoding="utf-8") as lines:
            return sum(f",test,used,{SCORED_AS_BEFORE}," in line for line in lines)

    def _review(self) -> Iterator[Step]:
        folder = self.project.results("propose")
        proposals, merges = (
            _rows(folder / name) if self.has_proposals else [] for name in (PROPOSALS, MERGES)
        )
        doubts = [row for row in proposals if row["reason"] == DOUBTFUL]
        counts = {
            "Photos whose label is probably wrong": _photos(filter(_is_probable, doubts)),
            "Products that may be listed twice": sum(map(_is_probable, merges)),
            # Near copies under two labels are often two colours of a product, rightly labelled.
            "Files that are under two labels": sum(pair.exact for pair in self.audit.copies),
            "Photos with no label": self.unlabelled,
        }
        if reasons := [f"{what}: {count:,}." for what, count in counts.items() if count]:
            if lesser := _photos(doubts) - _photos(filter(_is_probable, doubts)):
                reasons.append(f"Further photos with a lesser doubt: {lesser:,}.")
            reasons.append("Answer in the browser, and then press Ctrl-C.")
            yield Step("Review the labels", " ".join(reasons), ("pipeline-alex review", _RUN))

    def _more_time(self) -> Iterator[Step]:
        train, choice = self.project.config.train, self.model.choice
        history = _rows(self.project.results("train") / HISTORY)
        scores = [float(row["val_score"]) for row in history if row["val_score"]]
        gain = scores[-1] - max(scores[: (len(scores) + 1) // 2])
        if self.model.epoch == train.epochs and gain >= _WORTHWHILE:
            yield Step(
                "Train for longer",
                f"It was still learning: the run's second half gained {100 * gain:.1f} points.",
                (f"pipeline-alex set train.epochs={2 * train.epochs}", _RUN),
            )
        elif choice and choice.unaffordable and train.budget:
            yield Step(
                "Give it more time",
                f"There was no time to try {', '.join(dict.fromkeys(choice.unaffordable))}. "
                "The command allows four times the compute, and an encoder may be downloaded.",
                (f"pipeline-alex set train.budget={4 * train.budget:g}", _RUN),
            )

    def _reasons_for_photos(self, is_poor: bool) -> Iterator[str]:
        evaluator, metrics, counts = self.evaluator, self.metrics, self.audit.counts
        gap = evaluator.scores("train")[evaluator.headline] - metrics.val[evaluator.headline]
        if self.weak_groups:
            yield "It needs more of the kinds that it gets wrong."
        elif metrics.rivals(evaluator) or (is_poor and gap >= _MEMORISED):
            yield f"It has only {counted(counts['train'].images, 'photo')} to learn from."
        if metrics.is_imprecise(evaluator):
            yield (
                f"The score is uncertain, with only {counts['test'].images:,} test photos. "
                "Four times as many photos would halve that uncertainty."
                " If you split your data yourself, put some of them in test."
            )


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _photos(rows: Iterable[dict[str, str]]) -> int:
    return len({row["path"] for row in rows})


def _is_probable(row: dict[str, str]) -> bool:
    return float(row["confidence"]) >= _PROBABLE
