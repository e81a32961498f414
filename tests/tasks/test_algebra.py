from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pipeline_alex.linear.pca import eigen
from pipeline_alex.tasks.outputs import Outputs
from pipeline_alex.tasks.match.fit import solve


@pytest.mark.parametrize("seed", range(5))
def test_few_images_with_dead_channels_are_decomposed(seed):
    generator = torch.Generator().manual_seed(seed)
    alive = torch.rand(256, generator=generator) < 0.3
    features = 0.05 * torch.randn(8, 256, generator=generator) * alive
    values, vectors = eigen(features.T @ features)
    torch.testing.assert_close(vectors * values @ vectors.T, features.T @ features)


def test_a_head_that_is_wider_than_its_few_images_does_not_hang_on_rounding():
    random = torch.Generator().manual_seed(0)
    train, val, rounding = (torch.randn(60, 400, generator=random) for _ in range(3))
    numbers = np.arange(60)
    split = SimpleNamespace(labels=numbers // 3, variants=numbers, directed=False)

    def cosines(features):
        features, labels = features - features.mean(dim=0), torch.from_numpy(split.labels)
        found = solve(features, labels, Outputs(split, numbers, val), 128, final=True, evens=False)
        unit = torch.nn.functional.normalize(val @ found.projection)
        return unit @ unit.T

    torch.testing.assert_close(cosines(train + 1e-5 * rounding), cosines(train), atol=2e-3, rtol=0)
