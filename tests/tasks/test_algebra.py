import pytest
import torch

from pipeline_alex.scoring.algebra import eigen


@pytest.mark.parametrize("seed", range(5))
def test_few_images_with_dead_channels_are_decomposed(seed):
    generator = torch.Generator().manual_seed(seed)
    alive = torch.rand(256, generator=generator) < 0.3
    features = 0.05 * torch.randn(8, 256, generator=generator) * alive
    values, vectors = eigen(features.T @ features)
    torch.testing.assert_close(vectors * values @ vectors.T, features.T @ features)
