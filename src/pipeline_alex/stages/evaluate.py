from functools import partial
from pathlib import Path

import numpy as np

from pipeline_alex.console import log
from pipeline_alex.dataset.entry import SPLITS
from pipeline_alex.errors import PipelineError
from pipeline_alex.evaluation.advice import Evaluation
from pipeline_alex.evaluation.baselines import baseline_scores
from pipeline_alex.evaluation.breakdown import breakdown, write_breakdown
from pipeline_alex.evaluation.metrics import Metrics, measure
from pipeline_alex.evaluation.report import report_page, starting_page
from pipeline_alex.evaluation.running import every_output, output_blocks, run_model
from pipeline_alex.evaluation.starting import standing
from pipeline_alex.evaluation.weak_groups import look_alike_groups, named_groups, weak_groups
from pipeline_alex.files import digest, write_json, write_text
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.models.device import explained_memory_errors
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.packing.audit import Audit
from pipeline_alex.packing.packed import Packed
from pipeline_alex.probe.fit import learnt_from
from pipeline_alex.probe.trained import ProjectModel
from pipeline_alex.probe.validation import lacks_val
from pipeline_alex.tasks.parts import Evaluator, Results
from pipeline_alex.text import counted
from pipeline_alex.training.seen import find_seen, seen_by
from pipeline_alex.training.snapshots import MODEL
from pipeline_alex.training.start import feature_cache
from pipeline_alex.workspace import Job


def evaluate(job: Job) -> str:
    project, config = job.project, job.project.config
    data, cache = Packed(project.results("pack")), feature_cache(project, anywhere=True)
    data.check_rewritten()
    model = Checkpoint.read(project.results("train") / MODEL)
    _leave_out_seen(data, model)
    if data.lacking or lacks_val(data, config.train):
        return _evaluate_start(job, data, model, cache)
    columns, data = data.columns("test"), learnt_from(data, model.choice)
    trained = ProjectModel(project, data, model, cache)
    network = trained.network
    with explained_memory_errors():
        sample_sizes = {"train": config.evaluate.train_images}
        outputs = {s: run_model(network, data[s], cache, sample_sizes.get(s)) for s in SPLITS}
        blocks_of = partial(output_blocks, network, cache)
        everything = partial(every_output, blocks_of, data.splits, outputs.values())
        results = Results(outputs, everything, data.names, model.calibration or {}, config, trained)
        evaluator = project.task.evaluator(results)
        metrics = measure(
            evaluator, baseline_scores(project, data, model, network, cache, evaluator)
        )
    cases, test = evaluator.cases(), outputs["test"]
    groups = weak_groups(
        cases,
        named_groups(
            [test.split.paths[row] for row in cases.rows],
            [project.task.names_in(data.names[label]) for label in test.split.labels[cases.rows]],
            {name: [cells[row] for row in cases.rows] for name, cells in columns.items()},
        ),
        look_alike_groups(test.values.numpy()[np.searchsorted(test.rows, cases.rows)]),
    )
    audit, has_proposals = Audit.read(data.folder), "propose" in job.upstream
    evaluation = Evaluation(
        project, model, evaluator, metrics, audit, groups, len(data.unlabelled), has_proposals
    )
    page = report_page(data, evaluation)
    evaluator.write_tables(folder := _emptied(job))
    write_breakdown(folder, breakdown(cases, columns))
    for warning in metrics.warnings(evaluator):
        log.warning(f"{warning} The report says what to do.")
    return _finish(folder, metrics, evaluator, page, evaluator.sentence())


def _leave_out_seen(data: Packed, model: Checkpoint) -> None:
    """Test images that `train.start_from` had learnt from, or that also lie there unlabelled."""
    if (seen := seen_by(model)) is None:
        return
    test = data["test"]
    if not seen.is_complete:
        log.warning(
            "train.start_from has no record of the photos that it learnt from. If the splits have "
            "changed since, the scores are too high."
        )
    if (found := find_seen(seen, data)).any():
        test.scored &= ~found
        left_out = counted(int(found.sum()), "test image")
        if not (test.scored.any() or "test" in data.lacking):
            raise PipelineError(
                f"the model has learnt from all {left_out}, through train.start_from or as "
                "unlabelled copies, so there is nothing to score. Add new labelled photos."
            )
        log.info(f"evaluate: the scores leave out {left_out} that the model has learnt from")


def _evaluate_start(job: Job, data: Packed, model: Checkpoint, cache: FeatureCache) -> str:
    with explained_memory_errors():
        found = standing(job.project, data, model, cache)
    page = starting_page(job.project, data, model, found)
    found.write_tables(folder := _emptied(job))
    return _finish(folder, found.metrics, found.evaluator, page, found.sentence)


def _finish(
    folder: Path, metrics: Metrics, evaluator: Evaluator | None, page: str, sentence: str
) -> str:
    write_json(folder / "metrics.json", metrics.stored(), indent=1)
    write_json(folder / "summary.json", metrics.summary(evaluator), indent=1)
    write_text(folder / "report.html", page)
    log.info(f"evaluate: {sentence}. See {folder / 'report.html'}")
    return digest(metrics.stored())


def _emptied(job: Job) -> Path:
    folder = job.start_writing()
    for old in folder.glob("*.csv"):  # another task's tables
        old.unlink()
    return folder
