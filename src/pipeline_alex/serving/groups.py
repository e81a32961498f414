"""Sorting images into the items that they show."""

from collections import Counter
from pathlib import Path

from pipeline_alex.console import log
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import write_csv
from pipeline_alex.serving.batch import find_images
from pipeline_alex.serving.cached import gallery_embeddings
from pipeline_alex.serving.model import Model
from pipeline_alex.text import counted

MAX_GROUPED = 1_000_000


def write_groups(model: Model, places: list[Path], out: Path, prefer: str) -> None:
    paths, matching = find_images(places, out), model.matching
    if matching is None:
        raise PipelineError(
            f"{model.path} has no grouping threshold. Use the model.pt of a match project."
        )
    if len(paths) > MAX_GROUPED:
        raise PipelineError(
            f"group takes up to {MAX_GROUPED:,} images. Group one category at a time."
        )
    if matching.grouping_caveat:
        log.warning(matching.grouping_caveat)
    paths, embeddings = gallery_embeddings(model, paths)
    groups = matching.groups(embeddings, prefer).tolist()
    write_csv(out, ("path", "group"), sorted(zip(paths, groups, strict=True), key=lambda r: r[1]))
    sizes = Counter(groups).values()
    log.info(
        f"wrote {counted(len(sizes), 'group')} of {counted(len(paths), 'image')} to {out}; "
        f"the largest has {max(sizes)}"
    )
