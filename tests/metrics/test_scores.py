import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_metric_learning.distances import CosineSimilarity
from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
from pytorch_metric_learning.utils.inference import CustomKNN
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from scipy.stats import binomtest
from sklearn import metrics as sk

from pipeline_alex.matching.grouping import GroupingRule, choose_rule, find_groups, pairwise_scores
from pipeline_alex.metrics import arrays
from pipeline_alex.metrics.classification import best_temperature, class_scores
from pipeline_alex.metrics.intervals import score_interval
from pipeline_alex.metrics.neighbours import nearest
from pipeline_alex.metrics.retrieval import one_of_n, retrieve

seeds = st.integers(0, 999)


def catalogue(seed, images=60, items=18, noise=0.8, width=8):
    random = np.random.default_rng(seed)
    labels = random.integers(items, size=images)
    points = random.normal(size=(items, width))[labels] + noise * random.normal(
        size=(images, width)
    )
    return torch.nn.functional.normalize(torch.tensor(points, dtype=torch.float32)), labels


@given(seeds)
def test_matching_scores_equal_pytorch_metric_learning(seed):
    embeddings, labels = catalogue(seed)
    names = ("precision_at_1", "mean_average_precision_at_r")
    calculator = AccuracyCalculator(
        names, k="max_bin_count", knn_func=CustomKNN(CosineSimilarity())
    )
    theirs = calculator.get_accuracy(embeddings, torch.tensor(labels))
    ours = retrieve(3 * embeddings, labels, np.arange(60)).scores()
    assert [ours["recall_at_1"], ours["map_at_r"]] == pytest.approx(
        [theirs[name] for name in names]
    )


@given(seeds, st.booleans())
def test_variants_and_roles_equal_a_plain_search(seed, with_roles):
    embeddings, labels = catalogue(seed)
    variants = labels * 3 + np.arange(60) % 3
    is_query = np.arange(60) % 2 == 0 if with_roles else np.ones(60, bool)
    is_gallery = ~is_query if with_roles else is_query
    ranks = []
    for query in np.flatnonzero(is_query):
        order = (embeddings @ embeddings[query]).argsort(descending=True).tolist()
        hits = [
            labels[o] == labels[query]
            for o in order
            if is_gallery[o] and variants[o] != variants[query]
        ]
        ranks += [hits.index(True)] if any(hits) else []
    scores = retrieve(embeddings, labels, variants, is_query, is_gallery).scores()
    for k in (1, 5, 10):
        assert scores[f"recall_at_{k}"] == pytest.approx(np.mean(np.array(ranks) < k))


@given(seeds, st.integers(1, 70))
def test_nearest_equals_a_full_sort(seed, k):
    embeddings, labels = map(np.asarray, catalogue(seed))
    cosines = np.where(labels[:20, None] == labels, -np.inf, embeddings[:20] @ embeddings.T)
    found = nearest(embeddings[:20], embeddings, k, exclude=(labels[:20], labels))
    np.testing.assert_array_equal(found.cosines, -np.sort(-cosines)[:, :k])
    np.testing.assert_array_equal(np.take_along_axis(cosines, found.rows, 1), found.cosines)


def test_blocks_change_no_score(monkeypatch):
    embeddings, labels = catalogue(0)
    whole = retrieve(embeddings, labels, np.arange(60)).scores()
    monkeypatch.setattr(arrays, "_BLOCK_VALUES", 500)
    assert retrieve(embeddings, labels, np.arange(60)).scores() == whole


def test_the_one_of_n_error_never_draws_the_querys_own_item():
    labels, variants = np.repeat(np.arange(3), 400), np.arange(1200)
    error, loss = one_of_n(torch.eye(3)[labels], labels, variants, 5, 0.5)
    assert (error, loss) == (0, pytest.approx(np.log(1 + 5 * np.exp(-2))))
    noise = torch.randn(1200, 16, generator=torch.Generator().manual_seed(0))
    assert one_of_n(noise, labels, variants, 5, 1)[0] == pytest.approx(5 / 6, abs=0.04)
    assert one_of_n(torch.ones(1200, 2), labels, variants, 5, 1)[0] == 1


@given(seeds)
def test_class_scores_equal_scikit_learn(seed):
    logits, labels = catalogue(seed, items=8)
    probabilities, classes = logits.double().softmax(dim=1).numpy(), range(8)
    assert class_scores(logits, labels) == pytest.approx(
        {
            "top1": sk.accuracy_score(labels, probabilities.argmax(axis=1)),
            "top5": sk.top_k_accuracy_score(labels, probabilities, k=5, labels=classes),
            "loss": sk.log_loss(labels, probabilities, labels=classes),
        }
    )


def test_calibration_finds_the_temperature_that_made_the_labels():
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(5000, 5, generator=generator)
    labels = torch.multinomial(logits.softmax(dim=1), 1, generator=generator)[:, 0].numpy()
    assert best_temperature(7 * logits, labels) == pytest.approx(7, rel=0.06)


def test_intervals_match_the_binomial_and_widen_for_whole_items():
    values = (np.arange(400) < 300).astype(float)
    low, high = score_interval(values, np.arange(400), 2000)
    assert (low, high) == pytest.approx(tuple(binomtest(300, 400).proportion_ci()), abs=0.01)
    by_item = score_interval(values, np.arange(400) // 4, 2000)
    assert by_item[1] - by_item[0] == pytest.approx(2 * (high - low), rel=0.15)
    wilson = binomtest(8, 8).proportion_ci(method="wilson")
    assert score_interval(np.ones(8), np.arange(8), 100) == pytest.approx(tuple(wilson))


@given(seeds)
def test_pairwise_scores_equal_scikit_learn(seed):
    groups, labels = np.random.default_rng(seed).integers(5, size=(2, 40))
    (_, wrong), (missed, right) = sk.pair_confusion_matrix(labels, groups)
    scores = pairwise_scores(groups, labels)
    assert scores["precision"] == pytest.approx(right / (right + wrong))
    assert scores["f1"] == pytest.approx(2 * right / (2 * right + wrong + missed))


@given(seeds, st.floats(-0.2, 0.4))
def test_grouping_equals_scipys_average_linkage(seed, threshold):
    embeddings, _ = catalogue(seed, images=28, items=7)
    cosines = (embeddings @ embeddings.T).double().numpy()
    crowding = np.sort(cosines, axis=1)[:, -5:-1].mean(axis=1)
    distances = 3 - (cosines - 0.75 * (crowding[:, None] + crowding) / 2)
    theirs = fcluster(
        linkage(squareform(distances, checks=False), "average"), 3 - threshold, "distance"
    )
    correction = {"neighbours": 4, "weight": 0.75, "floor": -1.0}
    ours = find_groups(
        embeddings.numpy(), GroupingRule(correction=correction, thresholds={"balanced": threshold})
    )
    assert sk.rand_score(theirs, ours) == 1


def test_look_alikes_do_not_chain():
    angles = torch.arange(300) * 0.01  # each is all but equal to the next
    chain = torch.stack([angles.cos(), angles.sin()], dim=1).numpy()
    rule = {
        "correction": {"neighbours": 4, "weight": 0, "floor": 0},
        "thresholds": {"balanced": 0.995},
    }
    assert np.bincount(find_groups(chain, GroupingRule(**rule))).max() < 30


def test_a_rule_from_val_groups_new_items_and_follows_the_preference():
    rule = choose_rule(*map(np.asarray, catalogue(0, 400, 100, 0.75, 32)))
    embeddings, labels = map(np.asarray, catalogue(1, 400, 100, 0.75, 32))
    scores = {p: pairwise_scores(find_groups(embeddings, rule, p), labels) for p in rule.thresholds}
    assert scores["balanced"]["f1"] > 0.85
    assert scores["precision"]["precision"] > scores["recall"]["precision"]
    assert scores["recall"]["recall"] > scores["precision"]["recall"]
    strangers = np.unique(labels, return_index=True)[1][:4]
    assert find_groups(embeddings[strangers], rule).tolist() == [0, 1, 2, 3]


def test_one_mistake_among_few_items_does_not_raise_the_lower_bound():
    units, values = np.arange(24) // 3, np.ones(24)
    perfect = score_interval(values, units, 1000)[0]
    values[0] = 0
    assert score_interval(values, units, 1000)[0] < perfect
