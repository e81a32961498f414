from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline_alex.config.schema import Augment, TrainSettings
from pipeline_alex.models.transfer import Transfer, prefetch
from pipeline_alex.packing.packed import Packed
from pipeline_alex.training.augment import draw_colours, draw_windows, recolour
from pipeline_alex.training.loader import PixelFeed
from pipeline_alex.training.sampler import Minibatch, Sampler

CPU = torch.device("cpu")


def sampler(count, **settings):
    task = SimpleNamespace(
        order=lambda random: random.permutation(count) if random else np.arange(count),
        images_per_example=1,
    )
    return Sampler(task, TrainSettings(**settings), 0)


def seen(made, epoch):
    return [
        int(i) for step in range(made.steps) for d in made.samples(epoch, step) for i in d.indices
    ]


@given(st.integers(2, 90), st.integers(2, 40), st.integers(1, 4))
def test_an_epoch_holds_every_image_once_and_no_batch_is_alone(count, size, accumulate):
    made = sampler(count, batch_size=size, accumulate=accumulate)
    assert sorted(seen(made, 1)) == list(range(count))
    for step in range(made.steps):
        draws = list(made.samples(0, step))
        assert min(len(draw.indices) for draw in draws) >= 2
        assert sum(draw.share for draw in draws) == pytest.approx(1)


def test_epochs_differ_unless_shuffling_is_off_and_epoch_size_skips_nothing():
    assert seen(sampler(30), 0) != seen(sampler(30), 1)
    assert seen(sampler(30, shuffle=False), 1) == list(range(30))
    short = sampler(30, epoch_size=20)
    assert sorted(i for epoch in range(3) for i in seen(short, epoch)) == sorted([*range(30)] * 2)


def test_a_huge_epoch_is_drawn_a_batch_at_a_time():
    made = sampler(3, epoch_size=10**9, batch_size=8, shuffle=False)
    assert next(made.samples(1, 5)).indices.tolist() == [(10**9 + 40 + n) % 3 for n in range(8)]


def test_windows_cover_every_offset_per_image_or_once_per_batch():
    def windows(epoch=0, **settings):
        return draw_windows(
            Augment(**settings), (10, 12), np.arange(999), epoch, np.random.default_rng(0)
        )

    assert len(np.unique(windows(crop=(8, 8)), axis=0)) == 3 * 5 * 2
    assert len(np.unique(windows(crop=(8, 8), per_batch=True), axis=0)) == 1
    assert (windows(pad=2, mirror=False).min(axis=0) == (-2, -2, 0)).all()
    assert not windows(mirror=False).any()
    assert (windows(0, alternate=True)[:, 2] + windows(1, alternate=True)[:, 2] == 1).all()


@pytest.mark.parametrize(("resident", "large"), [(False, 1), (False, 999), (True, 1)])
def test_the_feed_gives_each_images_own_crop_as_uint8(finished, monkeypatch, resident, large):
    monkeypatch.setattr("pipeline_alex.training.loader._LARGE_CROP", large)
    split = Packed(finished["match"] / "results/pack")["train"]
    feed, indices = (
        PixelFeed(split, Augment(crop=(9, 12)), CPU, resident),
        np.arange(len(split))[::-1].copy(),
    )
    arrays = feed.gather(Minibatch(0, 0, indices, np.random.default_rng(0), 1, True), slice(None))
    crops, windows = feed.inputs(Transfer(arrays, CPU).arrived())
    assert crops.dtype == torch.uint8
    for crop, index, (top, left, mirrored) in zip(crops, indices, windows, strict=True):
        expected = split.image(index)[top : top + 9, left : left + 12]
        assert (crop.numpy() == (expected[:, ::-1] if mirrored else expected)).all()


def test_colour_changes_keep_grey_grey_and_vanish_at_strength_zero():
    images, random = torch.randint(256, (4, 2, 2, 3), dtype=torch.uint8), np.random.default_rng(0)
    torch.testing.assert_close(
        recolour(images, torch.tensor(draw_colours(0, 4, random))), images.float()
    )
    strong = torch.tensor(draw_colours(1, 4, random))
    assert recolour(images[..., :1].repeat(1, 1, 1, 3), strong).std(dim=3).max() < 1e-3
    assert (recolour(images, strong) - images).abs().mean() > 20


def test_the_loader_works_only_a_little_ahead_and_stops_when_closed():
    made = []
    batches = prefetch(made.append(n) or n for n in range(1000))
    assert next(batches) == 0
    batches.close()
    assert len(made) <= 6
