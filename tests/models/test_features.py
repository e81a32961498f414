import weakref

import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline_alex.models.features import collected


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
