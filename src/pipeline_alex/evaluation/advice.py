"""The few next steps that this run's evidence supports, each with its command."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline_alex.evaluation.breakdown import Slice
from pipeline_alex.evaluation.metrics import Metrics
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.packing.audit import Audit
from pipeline_alex.tasks.parts import Evaluator
from pipeline_alex.text import counted
from pipeline_alex.training.snapshots import HISTORY
from pipeline_alex.workspace import Project

_RUN = "snakemake --cores 8"
_WORTHWHILE, _MEMORISED, _GOOD_ENOUGH = 0.01, 0.1, 0.99
_CONFLICTS = "one image under two labels"


@dataclass(frozen=True)
class Step:
    title: str
    reason: str
    command: str


@dataclass(frozen=True)
class Evaluation:
    project: Project
    model: Checkpoint
    evaluator: Evaluator
    metrics: Metrics
    audit: Audit
    slices: dict[str, list[Slice]]

    def next_steps(self) -> list[Step]:
        """The cheapest first."""
        steps = list(self._corrections())
        if self.metrics.test[self.evaluator.lead] < _GOOD_ENOUGH:
            steps += [*self._more_time(), *self._more_labels()]
        return steps

    def _corrections(self) -> Iterator[Step]:
        conflicts = sum(found.count for found in self.audit.findings if found.title == _CONFLICTS)
        if conflicts:
            reason = f"The audit found {counted(conflicts, 'image')} under two labels."
            yield Step("Correct labels", reason, f"pipeline-alex review; {_RUN}")

    def _more_time(self) -> Iterator[Step]:
        train, choice = self.project.config.train, self.model.choice
        with (self.project.results("train") / HISTORY).open(newline="") as file:
            scores = [float(row["val_score"]) for row in csv.DictReader(file) if row["val_score"]]
        gain = scores[-1] - max(scores[: (len(scores) + 1) // 2])
        if self.model.epoch == train.epochs and gain >= _WORTHWHILE:
            yield Step(
                "Train for longer",
                f"The last epoch was the best, and the second half of the run gained {gain:.1%} "
                "on validation.",
                f"{_RUN} --config 'train={{epochs: {2 * train.epochs}}}'",
            )
        elif choice and choice.unaffordable:
            yield Step(
                "Give it more time",
                f"The budget did not allow {', '.join(choice.unaffordable)}.",
                f"pipeline-alex upgrade --minutes 60 && {_RUN}",
            )

    def _more_labels(self) -> Iterator[Step]:
        evaluator, reasons = self.evaluator, []
        gap = evaluator.scores("train")[evaluator.headline] - self.metrics.val[evaluator.headline]
        if gap >= _MEMORISED:
            reasons.append(f"The model scores {gap:.1%} more on photos that it learnt from.")
        overall = self.metrics.test[evaluator.lead]
        weak = [part for slices in self.slices.values() for part in slices if part.high < overall]
        if weak := sorted(weak, key=lambda part: part.high)[:3]:
            kinds = "; ".join(f"{p.column} {p.value or '(blank)'}, {p.score:.0%}" for p in weak)
            reasons.append(f"It is clearly weakest on: {kinds}.")
        if reasons:
            where = f"Add new labelled photos to {self.project.config.images}."
            yield Step("Label more photos", " ".join([*reasons, where]), _RUN)
