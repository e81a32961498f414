import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from sklearn.linear_model import LogisticRegression

from pipeline_alex.matching.assignment import episodes
from pipeline_alex.matching.assignment_scores import AssignmentScores
from pipeline_alex.matching.calibration import MatchCalibration, calibrate_matching
from pipeline_alex.matching.grouping import choose_rule, find_groups, pairwise_scores
from pipeline_alex.matching.labelled import LabelledEmbeddings
from pipeline_alex.matching.linkage import average_linkage
from pipeline_alex.matching.reranking import partial_correlations, reranked_hits
from pipeline_alex.metrics import knn_graph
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


@pytest.fixture(scope="module")
def matching():
    return MatchCalibration.from_stored(calibrate_matching(shop(1, 200)).stored(), "the model")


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
    filing = AssignmentScores.of(matching.assigner, shop(3, items))
    assert filing.confidences.mean() == pytest.approx(filing.right.mean(), abs=0.05)
    usual = next(filed for filed in filing.operating_points() if filed.precision == 0.95)
    assert usual.right == pytest.approx(0.95, abs=0.03)
    assert usual.share > 0.1


def test_an_episode_hides_the_new_photos_variant_and_a_third_of_the_items():
    photos = shop(4, 30)
    twice = photos.take(np.repeat(np.arange(len(photos)), 2))  # two photos of each variant
    for episode in episodes(twice, 100):
        assert sorted(episode.query_labels) == list(range(30))
        assert len(set(episode.catalogue_labels)) == 20
        assert (episode.queries @ episode.catalogue.embeddings.T).max() < 0.999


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
    assert calibrate_matching(shop(6, 2)).assigner is None
    assert calibrate_matching(shop(6, 3)).assigner is not None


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
