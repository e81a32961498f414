"""The command `search`: a gallery's nearest images, or a catalogue's likeliest items."""

from dataclasses import dataclass
from pathlib import Path

from pipeline_alex.errors import PipelineError
from pipeline_alex.images.box import Box
from pipeline_alex.matching.assignment import NEW
from pipeline_alex.metrics.neighbours import nearest
from pipeline_alex.serving.batch import find_images
from pipeline_alex.serving.cached import gallery_embeddings
from pipeline_alex.serving.catalogue import catalogue_for_command
from pipeline_alex.serving.drawing import draw_results
from pipeline_alex.serving.filters import filters
from pipeline_alex.serving.model import Model
from pipeline_alex.serving.queries import file_queries
from pipeline_alex.serving.tables import search_lines, write_searches

_REMARKS = {
    NEW: "It is probably not in the catalogue.",
    None: "These are cosines. Probabilities take a match model, and items with several photos.",
}


@dataclass(frozen=True)
class SearchOutput:
    lines: list[str]  # to print, best first
    remark: str | None = None


def search(
    model: Model, query: Path, places: list[Path], top: int, draw: Path | None = None
) -> SearchOutput:
    wanted = model.embed(query)
    find_images([query], draw)
    paths, embeddings = gallery_embeddings(model, find_images(places, draw))
    near = nearest(wanted, embeddings, top + 1)  # one more, in case the query is there
    found = list(zip([paths[row] for row in near.rows[0]], near.cosines[0].tolist(), strict=True))
    best = next((cosine for path, cosine in found if not query.samefile(path)), -1.0)
    matching, remark = model.matching, None
    if matching and best < (least := matching.same_item_cosine):
        remark = f"No other image is close enough to be the same product, which takes {least:.2f}."
    if draw:
        draw_results(query, [(path, f"{cosine:.3f}") for path, cosine in found[:top]], draw)
    return SearchOutput([f"{cosine:.4f}\t{path}" for path, cosine in found[:top]], remark)


def search_items(
    model: Model,
    queries: list[Path],
    place: Path | None,
    top: int,
    where: list[str] | None,
    box: str | None,
    out: Path | None,
    draw: Path | None,
) -> SearchOutput:
    paths, wanted, part = find_images(queries, draw), filters(where or []), box and Box.of(box)
    if out and out.suffix.lower() not in (".csv", ".json"):
        raise PipelineError(f"--out {out}: name a .csv or .json file.")
    if draw and len(paths) > 1:
        raise PipelineError("--draw takes one query. Search for one at a time, or use --out.")
    index = catalogue_for_command(model, place).index
    index.refuse_to_overwrite(out, draw)
    paths, photos = file_queries(model, paths, part or None)
    answers = index.answers(photos, top, wanted)
    searches = {path: answer.matches for path, answer in zip(paths, answers, strict=True)}
    if draw:
        draw_results(
            Path(paths[0]), [(m.path, f"{m.score:.3f} {m.label}") for m in answers[0].matches], draw
        )
    if out:
        write_searches(searches, out)
        return SearchOutput([])
    return SearchOutput(
        list(search_lines(searches)), _REMARKS.get(answers[0].decision) if len(paths) == 1 else None
    )
