import math
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_metric_learning.losses import NTXentLoss
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.tasks.classify import fit
from pipeline_alex.tasks.classify.objective import ClassifyObjective
from pipeline_alex.tasks.match.objective import MatchObjective

item_sizes = st.lists(st.integers(1, 6), min_size=2, max_size=12)


class ComparedOutputs(SimpleNamespace):
    directed = False

    def __len__(self):
        return len(self.labels)


class Data(dict):
    def __init__(self, labels, variants=None, roles=None):
        labels = np.array(labels)
        variants = np.arange(len(labels)) if variants is None else np.array(variants)
        roles = np.array(roles or [""] * len(labels))
        split = ComparedOutputs(labels=labels, variants=variants, roles=roles, scored=labels >= 0)
        super().__init__(train=split, val=split)
        self.names = list(range(labels.max() + 1))


def loss_of(task, outputs, seed=0):
    targets = task.targets(np.arange(len(outputs)), np.random.default_rng(seed))
    return [value.item() for value in task.loss(outputs, list(map(torch.from_numpy, targets)))]


def test_the_contrastive_loss_equals_nt_xent_which_spares_an_items_own_photos():
    labels, outputs = (
        [0, 0, 0, 1, 1, 2, 2, 3],
        torch.randn(8, 5, generator=torch.Generator().manual_seed(0)),
    )
    expected = NTXentLoss(0.07)(outputs, torch.tensor(labels)).item()
    assert loss_of(MatchObjective(Data(labels), TrainSettings()), outputs)[0] == pytest.approx(
        expected, rel=1e-5
    )


def test_the_rolled_loss_by_hand_masks_the_querys_own_item():
    task = MatchObjective(
        Data([0, 0, 0, 0, 1, 1]), TrainSettings(loss="rolled", temperature=1, negatives=5)
    )
    x, y = [1.0, 0], [0, 1.0]
    # Two queries meet one negative at cosine 0. The third, at x, loses to both.
    loss, error = loss_of(task, torch.tensor([x, x, x, x, x, y]))
    assert loss == pytest.approx((2 * math.log(1 + 1 / math.e) + math.log(1 + 2 * math.e)) / 3)
    assert error == pytest.approx(1 / 3)
    assert loss_of(task, torch.tensor([x, y])) == [0, 0]


@given(item_sizes, st.sampled_from(["rolled", "contrastive"]), st.integers(0, 99))
def test_a_pass_is_pairs_of_one_item_and_holds_every_photo(sizes, loss, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    order = MatchObjective(Data(labels), TrainSettings(loss=loss)).order(
        np.random.default_rng(seed)
    )
    assert (labels[order[::2]] == labels[order[1::2]]).all()
    assert set(order) == set(range(len(labels)))
    assert Counter(labels[order]) == {label: n + n % 2 for label, n in enumerate(sizes)}


@given(st.integers(0, 99))
def test_pairs_join_different_variants_and_keep_roles(seed):
    variants = np.array([0, 0, 2, 2, 4, 4])
    order = MatchObjective(Data([0] * 6, variants), TrainSettings()).order(
        np.random.default_rng(seed)
    )
    assert (variants[order[::2]] != variants[order[1::2]]).all()
    order = MatchObjective(Data([0] * 4, roles=list("BABA")), TrainSettings()).order(
        np.random.default_rng(seed)
    )
    assert set(order[::2]) == {1, 3}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, -(2 * math.log(0.75) + math.log(0.25)) / 3),
        ({"loss": "squared_error"}, (2 * 0.125 + 1.125) / 3),
        ({"balance": True}, -(math.log(0.75) + math.log(0.25)) / 2),
        ({"label_smoothing": 0.3}, -(1.85 * math.log(0.75) + 1.15 * math.log(0.25)) / 3),
    ],
)
def test_class_losses_by_hand(settings, expected):
    outputs = torch.tensor([[0.75, 0.25]] * 3).log()
    found = loss_of(ClassifyObjective(Data([0, 0, 1]), TrainSettings(**settings)), outputs)
    assert found == pytest.approx([expected, 1 / 3])


def test_the_closed_form_classifier_equals_scikit_learns(monkeypatch):
    monkeypatch.setattr(fit, "_SHRINKAGES", (1.0,))
    random, labels = np.random.default_rng(0), np.arange(300) % 4
    features = (
        random.normal(size=(4, 6))[labels] + 2 * random.normal(size=(300, 6))
    ) @ random.normal(size=(6, 6))
    features = torch.tensor(features - features.mean(axis=0), dtype=torch.float32)
    found = ClassifyObjective(Data(labels), TrainSettings()).fit_probe(
        features, features, quick=True
    )
    theirs = (
        LinearDiscriminantAnalysis("lsqr", shrinkage=0.5).fit(features, labels).predict(features)
    )
    assert (
        (features @ found.projection @ found.weight.T + found.bias).argmax(dim=1).numpy() == theirs
    ).all()


def test_the_closed_form_matcher_removes_what_varies_within_an_item():
    random, labels = np.random.default_rng(0), np.arange(200) // 4
    cut = random.normal(size=(50, 30))[labels] + 0.05 * random.normal(size=(200, 30))
    features = torch.tensor(
        np.hstack([cut, 12 * random.normal(size=(200, 3))]), dtype=torch.float32
    )
    task = MatchObjective(Data(labels), TrainSettings())
    assert task.validate(features)["score"] < 0.5
    assert task.fit_probe(features, features, quick=False).score > 0.99
