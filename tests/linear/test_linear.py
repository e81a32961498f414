from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from pipeline_alex.linear.logistic import logistic_path
from pipeline_alex.linear.pca import Pca
from pipeline_alex.linear.within_class import Lda, WithinClass, class_residuals
from pipeline_alex.tasks.match.fit import fit_probe
from pipeline_alex.tasks.outputs import Outputs


@pytest.mark.parametrize("seed", range(5))
def test_few_images_with_dead_channels_are_decomposed(seed):
    generator = torch.Generator().manual_seed(seed)
    alive = torch.rand(256, generator=generator) < 0.3
    features = 0.05 * torch.randn(8, 256, generator=generator) * alive
    pca = Pca.of_covariance(features.T @ features)
    values, vectors = pca.variances, pca.components
    torch.testing.assert_close(vectors * values @ vectors.T, features.T @ features)


def blobs(samples, dimensions, classes=4):
    random, labels = torch.Generator().manual_seed(0), torch.arange(samples) % classes
    noise = torch.randn(samples, dimensions, generator=random) * torch.linspace(3, 1, dimensions)
    features = torch.randn(classes, dimensions, generator=random)[labels] + noise
    return features - features.mean(dim=0), labels


@pytest.mark.parametrize("shape", [(200, 10), (10, 200)])
def test_pca_equals_scikit_learn(shape):
    features, _ = blobs(*shape)
    ours, theirs = Pca.fit(features, 5), PCA(5, svd_solver="full").fit(features)
    assert abs(theirs.components_ @ ours.components.numpy()) == pytest.approx(np.eye(5), abs=1e-3)
    whitened = features @ ours.whitening(0.5)
    assert whitened.var(dim=0) == pytest.approx([theirs.explained_variance_[0]] * 5, rel=1e-3)


def test_whitening_makes_the_within_class_covariance_a_multiple_of_the_identity():
    features, labels = blobs(200, 10)
    within = WithinClass.of(class_residuals(features, labels))
    after = WithinClass.of(class_residuals(features @ within.whitening(0), labels))
    torch.testing.assert_close(after.covariance / within.mean_variance, torch.eye(10))


def test_lda_equals_scikit_learn():
    features, labels = blobs(200, 10)
    weight, bias = Lda.fit(features, labels, 4).head_of_seen_classes(shrinkage=0.25)
    theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2).fit(features, labels)
    ours = (features @ weight.T + bias).softmax(dim=1).numpy()
    assert ours == pytest.approx(theirs.predict_proba(features), abs=1e-4)


def test_logistic_regression_equals_scikit_learn():
    features, labels = blobs(200, 10)
    features = features @ Pca.fit(features, 10).components / 7

    def loss(logits):
        return torch.nn.functional.cross_entropy(logits, labels, reduction="sum")

    *_, (weight, bias) = logistic_path(features, loss, torch.zeros(4), (1.0, 0.1))
    theirs = LogisticRegression(C=10, tol=1e-8).fit(features, labels).predict_proba(features)
    assert (features @ weight.T + bias).softmax(dim=1).numpy() == pytest.approx(theirs, abs=0.005)


def test_a_head_that_is_wider_than_its_few_images_does_not_hang_on_rounding():
    random = torch.Generator().manual_seed(0)
    train, val, rounding = (torch.randn(60, 400, generator=random) for _ in range(3))
    numbers = np.arange(60)
    split = SimpleNamespace(labels=numbers // 3, variants=numbers, directed=False)

    def cosines(features):
        features, labels = features - features.mean(dim=0), torch.from_numpy(split.labels)
        found = fit_probe(features, labels, Outputs(split, numbers, val), 128, quick=False)
        unit = torch.nn.functional.normalize(val @ found.projection)
        return unit @ unit.T

    torch.testing.assert_close(cosines(train + 1e-5 * rounding), cosines(train), atol=2e-3, rtol=0)
