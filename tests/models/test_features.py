import weakref
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline_alex import PipelineError
from pipeline_alex.models.device import find_hardware
from pipeline_alex.models.features import _in_batches, chunk_size, collected, network_chunk_size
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


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.integers(1, 20))
def test_groups_of_any_size_come_back_as_the_batches(sizes, group_size):
    whole = torch.arange(sum(sizes) * 3).view(-1, 3).half()
    groups = ([group, -group] for group in whole.split(group_size))
    for found, batch in zip(_in_batches(groups, sizes), whole.split(sizes), strict=True):
        torch.testing.assert_close(found, [batch.float(), -batch.float()])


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
