"""Photos as a catalogue compares them: described once, and at hand again to be reframed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.errors import PipelineError
from pipeline_alex.images.box import Box
from pipeline_alex.images.decode import Pixels
from pipeline_alex.images.opening import BadImage
from pipeline_alex.images.sources import ImageLike, is_one_image, pixels_of, rereadable
from pipeline_alex.matching.photos import Photos
from pipeline_alex.matching.reframing import Queries
from pipeline_alex.serving.batch import run_on_files
from pipeline_alex.serving.cached import cached_descriptions, cached_rows, file_contents
from pipeline_alex.serving.model import Model, RunModel

_AT_ONCE = 256  # of a caller's images, which may be large and come from a generator


def queries_of(
    model: Model,
    records: NDArray[np.void],
    images: Sequence[ImageLike],
    box: Box | None,
    run: RunModel | None = None,
) -> Queries:
    """`records` are what `Model.describe_pixels` gave for the images. `run` stands in for it."""
    height, width = model.size
    twice_as_large = replace(model.framing, size=(2 * height, 2 * width), resize="shrink")

    def whole(row: int) -> Pixels:
        try:
            return pixels_of(images[row], twice_as_large, box)
        except BadImage as error:
            raise PipelineError(
                f"a photo changed while it was being read: {error.reason}"
            ) from error

    def describe(framed: list[Pixels]) -> Photos:
        size, described = model.batch_size, run or model.describe_pixels
        parts = [described(framed[n : n + size]) for n in range(0, len(framed), size)]
        return Photos.from_records(np.concatenate(parts))

    return Queries(Photos.from_records(records), whole, describe, model.framing)


def file_queries(
    model: Model, paths: list[str], box: Box | None = None
) -> tuple[list[str], Queries]:
    """Of the files that can be read."""
    paths, records = run_on_files(model, model.describe_pixels, paths, box)
    return paths, queries_of(model, records, paths, box)


def cached_queries(model: Model, paths: list[str]) -> tuple[list[str], Queries]:
    """The same through the feature cache, for photos that `review` will ask about again."""
    contents = file_contents(paths)
    paths, records = cached_rows(model, contents, "input", model.read_file, model.describe_pixels)
    return paths, queries_of(model, records, paths, None, partial(cached_descriptions, model))


def image_queries(model: Model, images: Any, box: Box | None = None) -> Iterator[Queries]:
    """Of one image or many, in parts."""
    remaining, done = iter([images] if is_one_image(images) else images), 0
    while part := [rereadable(image) for image in islice(remaining, _AT_ONCE)]:
        yield queries_of(model, model.run_on(part, model.describe_pixels, box, done), part, box)
        done += len(part)
