"""The report while labels are few. Only what people gave or confirmed is scored."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pipeline_alex.dataset.corrections import CHECK, RIGHT, SAMPLE
from pipeline_alex.dataset.entry import SPLITS
from pipeline_alex.dataset.proposals import FEWEST_SAMPLED, MOST_DRAWN, SAMPLE_EVERY
from pipeline_alex.evaluation.metrics import FORMAT, Interval, Metrics, percent
from pipeline_alex.evaluation.running import every_output, output_blocks, run_model
from pipeline_alex.files import write_csv
from pipeline_alex.metrics.intervals import score_interval
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.packing.packed import Packed
from pipeline_alex.probe.trained import ProjectModel
from pipeline_alex.tasks.parts import Evaluator, Results
from pipeline_alex.text import counted
from pipeline_alex.workspace import Project

_CHECKED = "spot_check"


@dataclass(frozen=True)
class ColdStartResult:
    sentence: str
    metrics: Metrics
    interval: Interval | None = None
    evaluator: Evaluator | None = None

    def write_tables(self, folder: Path) -> None:
        if self.evaluator:
            self.evaluator.write_tables(folder)
        else:  # dvc.yaml plots it
            write_csv(folder / "confusion.csv", ("actual", "predicted"), [])


def standing(
    project: Project, data: Packed, model: Checkpoint, cache: FeatureCache
) -> ColdStartResult:
    """By the test split if that is large enough, or else by the spot checks, or else not at all."""
    tested = int(data["test"].scored.sum())
    if tested >= FEWEST_SAMPLED and "test" not in data.lacking:
        return _tested(project, data, model, cache)
    answers = project.answers()
    checks = {row.target: row.value == RIGHT for row in answers if row.action == CHECK}
    if len(checks) >= FEWEST_SAMPLED:
        return _checked(np.array(list(checks.values()), float), project.config.evaluate.resamples)
    had = len(checks) or sum(row.action == SAMPLE for row in answers)
    if had + MOST_DRAWN * len(data.unlabelled) < FEWEST_SAMPLED:
        return ColdStartResult(
            "There is no score yet, and too few photos to draw one from. It takes "
            f"{FEWEST_SAMPLED} labelled test images, or about {FEWEST_SAMPLED / MOST_DRAWN:.0f} "
            "unlabelled ones and your answers in `pipeline-alex review`",
            _metrics({}, {}),
        )
    needed = SAMPLE_EVERY * max(1, FEWEST_SAMPLED - had)
    return ColdStartResult(
        "There is no score yet, since only labels from people count. "
        f"About {counted(needed, 'more answer' if answers else 'answer')} in "
        "`pipeline-alex review` would give one",
        _metrics({}, {}).replace(answers_needed=needed),
    )


def _tested(
    project: Project, data: Packed, model: Checkpoint, cache: FeatureCache
) -> ColdStartResult:
    trained = ProjectModel(project, data, model, cache)
    network = trained.network
    outputs = {split.name: run_model(network, split, cache) for split in data.splits if len(split)}
    # An evaluator wants all three splits. Only test is asked about, since val was fitted on.
    stand_ins = dict.fromkeys(SPLITS, outputs["test"])
    evaluator = project.task.evaluator(
        Results(
            stand_ins,
            lambda: every_output(
                partial(output_blocks, network, cache), data.splits, outputs.values()
            ),
            data.names,
            model.calibration or {},
            project.config,
            trained,
        )
    )
    metrics = _metrics(evaluator.scores("test"), evaluator.intervals())
    interval = metrics.test_interval[next(iter(evaluator.main))]
    return ColdStartResult(evaluator.sentence(), metrics, interval, evaluator)


def _checked(rights: np.ndarray, resamples: int) -> ColdStartResult:
    score, interval = (
        float(rights.mean()),
        score_interval(rights, np.arange(len(rights)), resamples),
    )
    metrics = _metrics({_CHECKED: score, "images": len(rights)}, {_CHECKED: interval})
    sentence = (
        f"The model's first answer was right for {percent(score)} of {len(rights):,} unlabelled "
        "photos that were drawn at random and checked in review"
    )
    return ColdStartResult(sentence, metrics, metrics.test_interval[_CHECKED])


def _metrics(test: dict[str, float], intervals: dict[str, tuple[float, float]]) -> Metrics:
    ranges = {name: Interval(low=low, high=high) for name, (low, high) in intervals.items()}
    return Metrics(format=FORMAT, val={}, test=test, test_interval=ranges, test_baselines={})
