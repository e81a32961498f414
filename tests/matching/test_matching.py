from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from sklearn.linear_model import LogisticRegression

from pipeline_alex.matching.assignment import fit_assigner
from pipeline_alex.matching.assignment_scores import AssignmentScores
from pipeline_alex.matching.calibration import MatchCalibration, calibrate_matching
from pipeline_alex.matching.episodes import HeldOut, LabelledCatalogue, episodes
from pipeline_alex.matching.grouping import choose_rule, find_groups, pairwise_scores
from pipeline_alex.matching.item_index import ItemIndex
from pipeline_alex.matching.labelled import LabelledEmbeddings
from pipeline_alex.matching.linkage import average_linkage
from pipeline_alex.matching.photos import Photos, appearance_of
from pipeline_alex.matching.reranking import partial_correlations, reranked_hits
from pipeline_alex.metrics import knn_graph
from pipeline_alex.metrics.arrays import l2_normalised
from pipeline_alex.metrics.logit import fit_logit_model


def shop(seed, items, width=48):
    """Kinds of look-alikes, and some photos far plainer than others, so that cosines mislead."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(items), random.integers(2, 5, items))
    kinds = np.random.default_rng(0).normal(size=(12, width))[random.integers(12, size=items)]
    detail = random.normal(size=(items, width))[labels] + 1.1 * random.normal(
        size=(len(labels), width)
    )
    vectors = kinds[labels] + random.uniform(0.4, 1.4, (len(labels), 1)) * detail
    unit = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    everyone = np.ones(len(labels), bool)
    return LabelledEmbeddings(unit, labels, np.arange(len(labels)), everyone, everyone)


def held_out(photos, colours=None):
    """All the photos, each of one flat colour."""
    if colours is None:
        colours = np.random.default_rng(0).integers(256, size=(len(photos), 3))
    images = np.broadcast_to(colours.astype(np.uint8)[:, None, None], (len(photos), 8, 8, 3))
    described = Photos(photos.embeddings, appearance_of(images))
    catalogue = LabelledCatalogue(described, photos.labels, photos.variants, photos.is_gallery)
    return HeldOut(catalogue, np.arange(len(photos)))


def calibrated(photos):
    return calibrate_matching(photos, [held_out(photos)])


@pytest.fixture(scope="module")
def matching():
    return MatchCalibration.from_stored(calibrated(shop(1, 200)).stored(), "the model")


def test_the_reranker_beats_the_cosine_on_other_items(matching):
    test = shop(2, 400)
    cosines = test.embeddings @ test.embeddings.T - 2 * np.eye(len(test))
    plain = np.mean(test.labels[cosines.argmax(axis=1)] == test.labels)
    assert reranked_hits(test, matching.reranker)[1].mean() > plain + 0.05


def test_groups_by_the_reranker_are_as_good_as_those_by_csls(matching):
    val, test = shop(1, 200), shop(2, 400)
    csls = choose_rule(val.embeddings, val.labels)
    ours, theirs = matching.groups(test.embeddings), find_groups(test.embeddings, csls)
    f1, rival = (pairwise_scores(groups, test.labels)["f1"] for groups in (ours, theirs))
    assert matching.grouping.correction is None
    assert f1 > rival - 0.02 > 0.6
    assert matching.groups(test.embeddings[:1]).tolist() == [0]


@pytest.mark.parametrize("items", [200, 2000])
def test_confidence_and_precision_hold_in_a_catalogue_ten_times_the_size(matching, items):
    filing = AssignmentScores.of(matching.assigner, held_out(shop(3, items)))
    assert filing.confidences.mean() == pytest.approx(filing.right.mean(), abs=0.05)
    usual = next(filed for filed in filing.operating_points() if filed.precision == 0.95)
    assert usual.right == pytest.approx(0.95, abs=0.03)
    assert usual.share > 0.1


def test_an_episode_hides_each_query_and_a_third_of_the_items():
    photos = shop(4, 30)
    for episode in episodes([held_out(photos)], 100):
        assert sorted(episode.query_labels) == list(range(30))
        assert episode.is_new.sum() == 10
        assert (episode.queries.embeddings @ episode.catalogue.photos.embeddings.T).max() < 0.999


def test_an_episode_does_not_give_its_queries_items_away_by_their_size():
    photos = shop(4, 60)
    some = HeldOut(held_out(photos).catalogue, np.flatnonzero(photos.labels < 12))
    for episode in episodes([some], 100):
        items, sizes = np.unique(episode.catalogue_labels, return_counts=True)
        assert set(episode.query_labels) == set(range(12))
        assert (sizes == np.bincount(photos.labels)[items] - 1).all()


def test_colour_counts_where_a_variant_has_other_sides(matching):
    def with_sides(seed):
        """Each item is in one colour, and its embeddings say little."""
        photos, random = shop(seed, 150, width=12), np.random.default_rng(seed)
        colours = random.integers(256, size=(150, 3))[photos.labels]
        return held_out(replace(photos, variants=photos.labels), colours)

    fitted = fit_assigner([with_sides(1)], matching.reranker, 150)
    by_colour, without = (
        AssignmentScores.of(a, with_sides(2)) for a in (fitted, matching.assigner)
    )
    assert by_colour.right[~by_colour.absent].mean() > without.right[~without.absent].mean() + 0.2


def test_a_photo_of_a_kind_that_the_catalogue_has_just_one_of_is_unsure(matching):
    photos, random = shop(9, 200), np.random.default_rng(0)
    kind = np.hstack([np.zeros((6, 48)), 3 + random.normal(size=(6, 16))])
    wider = np.vstack([np.pad(photos.embeddings, ((0, 0), (0, 16))), kind])
    colours = random.integers(256, size=(len(wider), 1, 1, 3), dtype=np.uint8)
    described = Photos(l2_normalised(wider), appearance_of(colours.repeat(8, 1).repeat(8, 2)))
    catalogue = ItemIndex(described[:-5], np.append(photos.labels, 200))
    ranking = matching.assigner.rank(catalogue, described[-5:])
    assert ranking.probabilities[:, 0].min() > 0.9
    assert matching.assigner.decisions(ranking, 0.95, catalogue) == ["unsure"] * 5


def test_only_queries_ask_and_only_the_gallery_answers():
    photos = shop(5, 20)
    is_query = np.append(True, np.diff(photos.labels) > 0)
    directed = LabelledEmbeddings(
        photos.embeddings, photos.labels, photos.variants, is_query, ~is_query
    )
    pool = directed.neighbours(np.flatnonzero(directed.answerable()), 32)
    assert len(pool.rows) == 20
    assert not is_query[pool.rows[np.isfinite(pool.cosines)]].any()


def test_too_few_items_give_no_probabilities():
    assert calibrated(shop(6, 2)).assigner is None
    assert calibrated(shop(6, 3)).assigner is not None


def test_a_partial_correlation_is_that_of_the_residuals():
    vectors = np.random.default_rng(0).normal(size=(5, 20))
    others = vectors[2:].T
    a, b = (v - others @ np.linalg.lstsq(others, v)[0] for v in vectors[:2])
    found = partial_correlations((vectors @ vectors.T)[None], ridge=0)[0, 1]
    assert found == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def test_one_option_a_case_is_scikit_learns_logistic_regression():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 2))
    right = x @ [2, -1] + random.logistic(size=300) > 1
    ours = fit_logit_model(
        {"a": x[:, :1], "b": x[:, 1:]}, right[:, None], np.ones((300, 1), bool), 0
    )
    theirs = LogisticRegression(C=1e9, tol=1e-8).fit(x, right)
    assert [*ours.weights.values()] == pytest.approx(theirs.coef_[0], abs=0.01)


@given(st.integers(0, 999), st.floats(0.05, 0.9))
def test_merges_equal_scipys_average_linkage(seed, lowest):
    random = np.random.default_rng(seed)
    pairs = np.triu(random.random((25, 25)) * (random.random((25, 25)) < 0.3), 1)
    pairs += pairs.T
    theirs = 1 - linkage(squareform(1 - pairs, checks=False), "average")[:, 2]
    ours = [score for score, _, _ in average_linkage(sparse.csr_array(pairs), lowest)]
    assert ours == pytest.approx(theirs[theirs >= lowest], abs=1e-5)


def test_many_copies_of_one_photo_end_and_take_in_nothing_else(matching):
    photos = shop(7, 20)
    groups = matching.groups(np.concatenate([photos.embeddings[[0] * 10], photos.embeddings]))
    assert len(set(groups[:11])) == 1
    assert set(photos.labels[groups[10:] == groups[0]]) == {0}


def test_the_index_finds_nearly_the_exact_neighbours_and_groups(matching, monkeypatch):
    photos = shop(8, 1500)
    exact, groups = knn_graph.knn_graph(photos.embeddings, 32), matching.groups(photos.embeddings)
    monkeypatch.setattr(knn_graph, "MAX_EXACT", 1000)
    monkeypatch.setattr(knn_graph, "_MEAN_CELL_SIZE", 50)
    found = knn_graph.knn_graph(photos.embeddings, 32)
    assert not (found.rows == np.arange(len(photos))[:, None]).any()
    assert (exact.rows[:, :, None] == found.rows[:, None]).any(axis=2).mean() > 0.95
    assert pairwise_scores(matching.groups(photos.embeddings), groups)["f1"] > 0.9
