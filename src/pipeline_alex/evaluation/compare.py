"""Two models on the test images that neither has learnt from, and whether they truly differ."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.console import Progress
from pipeline_alex.errors import PipelineError
from pipeline_alex.evaluation.held_out import HeldOut
from pipeline_alex.evaluation.running import every_output
from pipeline_alex.metrics.intervals import bootstrap_interval, score_interval
from pipeline_alex.models.checkpoint import SeenPhotos
from pipeline_alex.models.device import explained_memory_errors, find_hardware
from pipeline_alex.models.encode import chunks, collected
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.records import Record
from pipeline_alex.serving.model import Model
from pipeline_alex.serving.onnx_model import OnnxModel
from pipeline_alex.serving.release import HeldOutScore, checked_file
from pipeline_alex.serving.torch_model import TorchModel
from pipeline_alex.tasks import task_named
from pipeline_alex.tasks.outputs import Outputs
from pipeline_alex.tasks.parts import Cases, ComparedOutputs
from pipeline_alex.text import counted
from pipeline_alex.training.seen import find_seen, load_seen, renamed_since
from pipeline_alex.training.start import feature_cache
from pipeline_alex.workspace import Project

Verdict = Literal["better", "worse", "same"]  # of B
_RESAMPLES, _BLOCK_IMAGES = 2000, 256
_MIN_CLUSTERS = 6  # fewer cannot pass a sign test, however they fall
_IN_WORDS = {
    "better": "B is better, by more than noise",
    "worse": "A is better, by more than noise",
    "same": "within noise",
}


class Score(Record):
    a: float
    b: float
    difference: float  # B less A
    low: float  # of its 95% interval
    high: float
    verdict: Verdict


class Comparison(Record):
    a: str
    b: str
    images: int
    left_out: int
    lead: str  # the score that the verdict is on
    scores: dict[str, Score]
    verdict: Verdict
    caveat: str | None  # on the verdict

    def lines(self) -> list[str]:
        scope = f"on {counted(self.images, 'test image')}"
        if self.left_out:
            scope += f"; {self.left_out:,} more are left out, since A or B has learnt from them"
        lines = [f"A: {self.a}", f"B: {self.b}", scope]
        for name, score in self.scores.items():
            verdict = _IN_WORDS[score.verdict]
            if score.verdict == "same" and score.low * score.high > 0:
                verdict += f", since it rests on fewer than {_MIN_CLUSTERS} products or photos"
            if self.caveat and name == self.lead:
                verdict += f"; but {self.caveat}"
            lines.append(
                f"{name}: A {score.a:.4f}, B {score.b:.4f}, B - A {score.difference:+.4f} "
                f"(95% interval {score.low:+.4f} to {score.high:+.4f}): {verdict}"
            )
        return lines


def compare_models(a: Model, b: Model, images: Path | None, device: str) -> Comparison:
    """On `images`, or else on the test split of the project in this folder."""
    if a.task != b.task:
        raise PipelineError(f"{a.path} and {b.path} are for different tasks.")
    with _test_images(a.task, images, device) as (held_out, cache):
        return _compare(a, b, held_out, cache)


def held_out_scores(model: Model, images: Path | None, device: str) -> dict[str, HeldOutScore]:
    """One model's side of a comparison."""
    with _test_images(model.task, images, device) as (held_out, cache):
        data = held_out.packed(model.framing)
        cases = _cases(model, data, cache, _kept_paths(data, _seen_paths(model, data)))
    scores = {}
    for name, own in cases.items():
        if (is_valid := (own.rows >= 0) & ~np.isnan(own.values)).any():
            values = own.values[is_valid]
            low, high = score_interval(values, own.clusters[is_valid], _RESAMPLES)
            scores[name] = HeldOutScore(value=values.mean(), low=low, high=high, images=len(values))
    return scores


@contextmanager
def _test_images(
    task: str, images: Path | None, device: str
) -> Iterator[tuple[HeldOut, FeatureCache]]:
    if not (images or Path("results/pack").is_dir()):
        raise PipelineError(
            "there are no test images here. Run this in a project, or give --images."
        )
    source = images or Project.open()
    with TemporaryDirectory(prefix="pipeline-alex-") as scratch, explained_memory_errors():
        if isinstance(source, Project):  # whose runs have left most of the features
            cache = feature_cache(source, anywhere=True)
            if device != "auto":
                cache = replace(cache, hardware=find_hardware(device))
        else:
            cache = FeatureCache(find_hardware(device))
        yield HeldOut(task_named(task), Path(scratch), source), cache


def _compare(a: Model, b: Model, images: HeldOut, cache: FeatureCache) -> Comparison:
    packed = [images.packed(each.framing) for each in (a, b)]
    left_out = _seen_paths(a, packed[0]) | _seen_paths(b, packed[1])
    kept = _kept_paths(packed[0], left_out)
    old, new = _cases(a, packed[0], cache, kept), _cases(b, packed[1], cache, kept)
    scores = {
        name: found for name in old if name in new and (found := _score(old[name], new[name]))
    }
    if (lead := next(iter(old))) not in scores:
        raise PipelineError(
            "no test image that is new to both models can be scored: for match, an item needs two "
            "different photos. Give other labelled photos with --images."
        )
    return Comparison(
        a=str(a.path),
        b=str(b.path),
        images=len(kept),
        left_out=len(left_out),
        lead=lead,
        scores=scores,
        verdict=scores[lead].verdict,
        caveat=_caveat({"A": a, "B": b}),
    )


def seen_photos(model: Model) -> SeenPhotos | None:
    if isinstance(model, TorchModel):
        return model.provenance.photos if model.provenance else None
    assert isinstance(model, OnnxModel)
    name = model.release.model.seen_file
    return load_seen(checked_file(model.path, name)) if name else None


def _seen_paths(model: Model, data: Packed) -> set[str]:
    if not (seen := seen_photos(model)):
        return set()
    return {data["test"].paths[row] for row in np.flatnonzero(find_seen(seen, data))}


def _kept_paths(data: Packed, left_out: set[str]) -> dict[str, int]:
    """Each has a number, by which the two models' cases are paired."""
    test = data["test"]
    rows = [row for row in np.flatnonzero(test.scored) if test.paths[row] not in left_out]
    is_by_item = task_named(data.task).label_kind == "item"
    clusters = len(np.unique((test.labels if is_by_item else test.groups)[rows]))
    if left_out and clusters < _MIN_CLUSTERS:
        items = f" of {counted(clusters, 'item')}" if is_by_item else ""
        raise PipelineError(
            "too few test images are left to compare on: A or B has learnt from "
            f"{len(left_out):,}, which leaves {len(rows):,}{items}. Give labelled photos that are "
            "new to both with --images."
        )
    return {test.paths[row]: number for number, row in enumerate(rows)}


def _cases(
    model: Model, data: Packed, cache: FeatureCache, kept: dict[str, int]
) -> dict[str, Cases]:
    """For each score, the kept images' cases, with their numbers as the rows."""
    task, test = task_named(model.task), data["test"]
    seen, classes = seen_photos(model), model.classes
    renames = renamed_since(seen, data) if seen and classes else {}
    as_learnt = {new: old for old, new in renames.items()}
    labels = [task.renamed(label, as_learnt) for label in data.names]
    names = {name for number in set(test.labels.tolist()) for name in task.names_in(labels[number])}
    if classes and names.isdisjoint(classes):
        raise PipelineError(f"{model.path} knows none of the test images' classes.")
    blocks_of = partial(_outputs, model, cache)
    outputs = Outputs.of(test, collected(blocks_of(test), len(test)))
    catalogue = partial(every_output, blocks_of, data.splits, [outputs])
    compared = ComparedOutputs(outputs, catalogue, labels)
    found = task.predictor(model.calibration).compared(compared, classes)
    numbers = np.array([kept.get(path, -1) for path in test.paths])
    return {name: replace(cases, rows=numbers[cases.rows]) for name, cases in found.items()}


def _outputs(model: Model, cache: FeatureCache, split: Split) -> Iterator[Tensor]:
    """As `Model.outputs` gives them, a block of images at a time."""
    if isinstance(model, TorchModel):
        network = cache.hardware.place(model.network)
        head = partial(model.predictor.outputs, network)
        yield from cache.outputs(network, split, range(len(split)), head)
        model.hardware.place(network)
        return
    run = model.outputs_of_pixels if model.classes else model.embed_known_pixels
    with Progress(f"{model.path} on {split.name}", len(split)) as progress:
        for block in chunks(range(len(split)), _BLOCK_IMAGES):
            parts = [run(list(split.take(rows))) for rows in chunks(block, model.batch_size)]
            progress.advance(len(block))
            yield torch.from_numpy(np.concatenate(parts))


def _score(old: Cases, new: Cases) -> Score | None:
    numbers, in_old, in_new = np.intersect1d(old.rows, new.rows, return_indices=True)
    a, b = old.values[in_old], new.values[in_new]
    is_valid = (numbers >= 0) & ~np.isnan(a + b)
    if not is_valid.any():
        return None
    a, b, clusters = a[is_valid], b[is_valid], old.clusters[in_old][is_valid]
    gain = b - a
    low, high = bootstrap_interval(gain, clusters, _RESAMPLES)
    verdict: Verdict = "same"
    if low * high > 0 and len(np.unique(clusters[gain != 0])) >= _MIN_CLUSTERS:
        verdict = "better" if low > 0 else "worse"
    return Score(
        a=a.mean(), b=b.mean(), difference=gain.mean(), low=low, high=high, verdict=verdict
    )


def _caveat(models: dict[str, Model]) -> str | None:
    unrecorded = [
        letter
        for letter, each in models.items()
        if not ((seen := seen_photos(each)) and seen.is_complete)
    ]
    if not unrecorded:
        return None
    return (
        f"there is no record of the photos that {' and '.join(unrecorded)} learnt from, so some "
        "may be among these and flatter the score"
    )
