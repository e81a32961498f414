import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import cached_features

from pipeline_alex import PipelineError
from pipeline_alex.models import feature_store
from pipeline_alex.models.device import find_hardware
from pipeline_alex.models.encode import chunk_size, collected, encode, network_chunk_size
from pipeline_alex.models.feature_store import FeatureStore
from pipeline_alex.models.transfer import one_behind


@given(st.lists(st.integers(1, 5), min_size=1, max_size=8))
def test_collecting_equals_cat_and_lets_go_of_each_part(sizes):
    whole, given_out = torch.arange(sum(sizes) * 3).view(-1, 3), []

    def parts():
        for piece in whole.split(sizes):
            assert all(earlier() is None for earlier in given_out[:-1])
            part = piece.clone()
            given_out.append(weakref.ref(part))
            yield part

    found = collected(parts(), len(whole))
    assert found.dtype == whole.dtype
    assert torch.equal(found, whole)


@given(st.integers(1, 20), st.integers(1, 7))
def test_encoding_in_chunks_equals_one_pass(count, chunk):
    images, sizes = np.arange(count * 12, dtype=np.uint8).reshape(count, 2, 2, 3), []

    def function(pixels):
        sizes.append(len(pixels))
        return pixels.flatten(1).float().cumsum(dim=1)

    found = encode(function, images.__getitem__, range(count), torch.device("cpu"), chunk)
    assert set(sizes) == {chunk}
    assert torch.equal(found, function(torch.from_numpy(images)))


def test_the_cache_keeps_to_its_bound_by_dropping_what_has_gone_unused_longest(monkeypatch):
    monkeypatch.setattr(feature_store, "MAX_BYTES", 20_000)
    rows = np.ones((1, 1000), np.float32)
    for image in range(12):
        FeatureStore().add("key", [image], rows * image)
        time.sleep(0.01)
        assert FeatureStore().read("key", [0])[0].all()
    assert sum(map(len, cached_features().values())) <= 20_000
    is_stored, found = FeatureStore().read("key", range(12))
    assert np.flatnonzero(is_stored).tolist() == found[is_stored, 0].tolist() == [0, 9, 10, 11]


def test_a_cache_that_cannot_be_written_is_named_once(tmp_path, monkeypatch, said):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    store = FeatureStore()
    for image in range(2):
        store.add("key", [image], np.ones((1, 2)))
    assert not store.read("key", [0])[0].any()
    assert ["Set XDG_CACHE_HOME" in line for line in said] == [True]


def test_the_next_group_is_started_before_the_last_is_waited_for():
    started = []
    seen = [(n, len(started)) for n in one_behind(started.append(n) or n for n in range(3))]
    assert seen == [(0, 2), (1, 3), (2, 3)]


@pytest.mark.parametrize(("gigabytes", "images"), [(0.1, 1), (8, 32), (40, 128), (80, 256)])
def test_a_forward_pass_follows_the_gpus_memory(monkeypatch, gigabytes, images):
    gpu = SimpleNamespace(total_memory=int(gigabytes * 2**30))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    assert chunk_size((224, 224), torch.device("cuda")) == images


def test_a_gpu_pass_is_sized_by_what_the_encoder_sees():
    def spec(size):
        encoder = SimpleNamespace(details={"size": size})
        framing, tower = SimpleNamespace(size=(64, 64)), SimpleNamespace(encoder=encoder)
        return SimpleNamespace(framing=framing, towers=[tower])

    gpu = torch.device("mps")
    assert network_chunk_size(spec((224, 224)), gpu) == chunk_size((224, 224), gpu) == 32
    assert network_chunk_size(spec((32, 32)), gpu) == chunk_size((64, 64), gpu)


@pytest.mark.parametrize("name", ["gpu", "cuda:1"])
def test_a_device_that_is_none_is_refused_with_those_that_are(name):
    with pytest.raises(PipelineError, match="auto, cpu, cuda or mps"):
        find_hardware(name)
