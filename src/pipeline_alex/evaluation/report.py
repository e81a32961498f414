"""The report: one HTML file that needs no network and runs no script."""

from datetime import date

import jinja2
import numpy as np
import torch
import yaml

from pipeline_alex.config.stored import stored_settings
from pipeline_alex.evaluation.advice import Evaluation
from pipeline_alex.evaluation.charts import learning_curves
from pipeline_alex.evaluation.metrics import BASELINES, percent
from pipeline_alex.evaluation.starting import ColdStartResult
from pipeline_alex.evaluation.weak_groups import WeakGroup
from pipeline_alex.images.pictures import Tile, picture
from pipeline_alex.metrics.arrays import Integers
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.models.tower import centre
from pipeline_alex.models.transfer import Transfer
from pipeline_alex.packing.audit import Audit
from pipeline_alex.packing.packed import Packed
from pipeline_alex.packing.summaries import MEAN
from pipeline_alex.probe.sources import describe
from pipeline_alex.tasks.parts import Evaluator
from pipeline_alex.training.loader import PixelFeed
from pipeline_alex.training.sampler import Minibatch
from pipeline_alex.training.snapshots import HISTORY
from pipeline_alex.workspace import Project

_SAMPLES = 5
Card = list[Tile]


def report_page(data: Packed, evaluation: Evaluation) -> str:
    """The task's report.html, which fills the blocks of the frame beside this file."""
    project, model = evaluation.project, evaluation.model
    evaluator, metrics = evaluation.evaluator, evaluation.metrics
    views = [stored_settings(view) for view in model.choice.views] if model.choice else None
    history = project.results("train") / HISTORY
    return _template(project, f"tasks/{project.task.name}/report.html").render(
        metrics=metrics,
        evaluator=evaluator,
        model=model,
        config=project.config,
        sentence=evaluator.sentence(),
        warnings=metrics.warnings(evaluator),
        baselines=BASELINES,
        use=project.task.commands[0],
        mistakes=_mistakes(evaluator, evaluation.weak_groups, project.config.evaluate.examples),
        curves=learning_curves(history, evaluator.val_score_title, model.epoch or 0),
        pinned_views=yaml.safe_dump(views, default_flow_style=True, sort_keys=False),
        evaluation=evaluation,
        audit=evaluation.audit,
        samples=[[tile] for tile in _samples(project, data, model)],
        settings=yaml.safe_dump(model.provenance and model.provenance.settings, sort_keys=False),
    )


def starting_page(
    project: Project, data: Packed, model: Checkpoint, standing: ColdStartResult
) -> str:
    evaluator, examples = standing.evaluator, project.config.evaluate.examples
    return _template(project, "evaluation/starting.html").render(
        standing=standing,
        model=model,
        views=" + ".join(map(describe, model.choice.views if model.choice else ())),
        audit=Audit.read(data.folder),
        unlabelled=len(data.unlabelled),
        mistakes=_mistakes(evaluator, [], examples) if evaluator else [],
    )


def _mistakes(
    evaluator: Evaluator, groups: list[WeakGroup], examples: int
) -> list[tuple[str, list[Card]]]:
    """Those of each weak group, and then the others, each under its title."""
    rows, sections = evaluator.mistakes(), []
    for group in groups:
        sections.append((group.description, rows[np.isin(rows, group.rows)]))
        rows = rows[~np.isin(rows, group.rows)]
    if len(rows):
        sections.append(("Other mistakes" if groups else "", rows))
    count = examples if len(sections) == 1 else (examples + 1) // 2
    return [(title, _pictured(evaluator, own, count)) for title, own in sections]


def _pictured(evaluator: Evaluator, rows: Integers, count: int) -> list[Card]:
    """One mistake of each product comes first, so that a single product does not fill the page."""
    cases = evaluator.cases()
    firsts = np.unique(cases.clusters[np.searchsorted(cases.rows, rows)], return_index=True)[1]
    order = np.argsort(~np.isin(np.arange(len(rows)), firsts), kind="stable")
    return [evaluator.pictured(row) for row in rows[order[:count]].tolist()]


def _template(project: Project, name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline_alex", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "thousands": "{:,}".format}
    environment.globals |= {
        "name": project.root.resolve().name,
        "purpose": project.task.purpose,
        "today": date.today(),
    }
    return environment.get_template(name)


def _samples(project: Project, data: Packed, model: Checkpoint) -> list[Tile]:
    """The mean image, and some training images as a step would get them."""
    train, settings, random = data["train"], project.config.train, np.random.default_rng(0)
    indices = random.permutation(len(train))[:_SAMPLES]
    if settings.is_frozen:
        pixels = centre(torch.from_numpy(train.take(indices)), model.spec.crop)
    else:
        cpu = torch.device("cpu")
        feed = PixelFeed(train, settings.augment, cpu)
        arrays = feed.gather(Minibatch(0, 0, indices, random, 1.0, True), slice(None))
        pixels = feed.inputs(Transfer(arrays, cpu).arrived())[0]
    mean = np.load(project.results("mean") / MEAN).transpose(1, 2, 0)
    names = (", ".join(project.task.names_in(data.names[n])) for n in train.labels[indices])
    return [Tile(picture(mean.round().astype(np.uint8)), "the mean")] + [
        Tile(picture(image), name) for name, image in zip(names, pixels.byte().numpy(), strict=True)
    ]
