"""Searching, scoring and grouping generated embeddings."""

import numpy as np
from measuring import argument_parser, fastest_of_each, peak_megabytes, timed

from pipeline_alex.matching.calibration import MAX_FITTED_PHOTOS, calibrate_matching
from pipeline_alex.matching.episodes import HeldOut, LabelledCatalogue
from pipeline_alex.matching.grouping import pairwise_scores
from pipeline_alex.matching.item_index import ItemIndex
from pipeline_alex.matching.labelled import LabelledEmbeddings
from pipeline_alex.matching.photos import Photos, appearance_of
from pipeline_alex.matching.reranking import RERANKED
from pipeline_alex.metrics.knn_graph import knn_graph
from pipeline_alex.metrics.neighbours import nearest
from pipeline_alex.metrics.retrieval import retrieve

DIMENSIONS, STYLES, PHOTOS_PER_ITEM = 256, 16, 4
GENERATED_AT_ONCE, SCORED, RECALL_QUERIES = 100_000, 20_000, 500
random = np.random.default_rng(0)
styles = random.standard_normal((STYLES, DIMENSIONS), np.float32) / STYLES**0.5


def catalogue(count):
    """Styles shade into each other, so that an index finds no clean cuts."""
    embeddings = np.empty((count, DIMENSIONS), np.float32)
    for part in np.split(embeddings, range(GENERATED_AT_ONCE, count, GENERATED_AT_ONCE)):
        items = random.standard_normal((len(part) // PHOTOS_PER_ITEM, STYLES), np.float32) @ styles
        items += 0.7 * random.standard_normal(items.shape, np.float32)
        part[:] = items.repeat(PHOTOS_PER_ITEM, axis=0)
        part += 0.9 * random.standard_normal(part.shape, np.float32)
        part /= np.linalg.norm(part, axis=1, keepdims=True)
    rows, everyone = np.arange(count), np.ones(count, bool)
    return LabelledEmbeddings(embeddings, rows // PHOTOS_PER_ITEM, rows, everyone, everyone)


def coloured(photos):
    """Each photo is of one flat colour."""
    colours = random.integers(256, size=(256, 1, 1, 3), dtype=np.uint8)
    palette = appearance_of(np.broadcast_to(colours, (len(colours), 8, 8, 3)))
    return Photos(photos.embeddings, random.choice(palette, len(photos)))


def calibrated(val):
    searched = LabelledCatalogue(coloured(val), val.labels, val.variants, val.is_gallery)
    return calibrate_matching(val, [HeldOut(searched, np.arange(len(val)))])


def index_recall(photos):
    """Against exact search: of the 10 nearest, and of those among them that show the same item."""
    queries = random.choice(len(photos), RECALL_QUERIES, replace=False)
    exact = photos.neighbours(queries, 10).rows
    graph = knn_graph(photos.embeddings, RERANKED)
    is_found = (exact[:, :, None] == graph.rows[queries, None]).any(axis=2)
    is_same_item = photos.labels[exact] == photos.labels[queries, None]
    return is_found.mean(), is_found[is_same_item].mean()


def compare_searches(photos, assigner):
    gallery, query = photos.embeddings, photos.embeddings[:1]
    items = ItemIndex(coloured(photos), photos.labels)
    bare, *searches = fastest_of_each(
        lambda: gallery @ query[0],
        lambda: nearest(query, gallery, 10),
        lambda: assigner.rank(items, items.photos[:1]),
        repeats=10,
    )
    for title, seconds in zip(("nearest photos", "likeliest items"), searches, strict=True):
        print(
            f"{title} of {len(photos):,}: {seconds * 1e3:.0f} ms, "
            f"{seconds / bare:.2f} times the bare matrix product"
        )


def main(counts):
    calibration, times = calibrated(catalogue(MAX_FITTED_PHOTOS)), []
    photos = catalogue(min(SCORED, *counts))
    _, seconds = timed(retrieve, photos.embeddings, photos.labels, photos.variants)
    print(f"score {len(photos):,}: {seconds:.0f} CPU s")
    for count in counts:
        photos = catalogue(count)
        groups, seconds = timed(calibration.groups, photos.embeddings)
        times.append(seconds)
        peak, f1 = peak_megabytes(), pairwise_scores(groups, photos.labels)["f1"]
        recall, within_items = index_recall(photos)
        print(
            f"group {count:,}: {seconds:.0f} CPU s ({seconds / times[0]:.1f} times the first), "
            f"F1 {f1:.3f}, peak {peak:,.0f} MB; recall {recall:.3f}, "
            f"and {within_items:.3f} within items",
            flush=True,
        )
    compare_searches(photos, calibration.assigner)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument(
        "counts", type=int, nargs="*", default=[100_000, 1_000_000], help="multiples of 4"
    )
    main(parser.parse_args().counts)
