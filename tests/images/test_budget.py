import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import photo

from pipeline_alex.images import decode
from pipeline_alex.images.budget import Budget, in_flight


@pytest.mark.parametrize(("total", "most"), [(9_000, 1), (12_000, 1), (25_000, 2)])
def test_no_more_pixels_are_decoded_at_once_than_the_budget(tmp_path, monkeypatch, total, most):
    path, busy, seen = photo(tmp_path / "a.png", size=(100, 100)), [], []
    load = decode.eight_bit

    def slowly(*arguments):
        busy.append(None)
        time.sleep(0.02)
        seen.append(len(busy))
        busy.pop()
        return load(*arguments)

    monkeypatch.setattr(decode, "eight_bit", slowly)
    monkeypatch.setattr(in_flight, "pixels", Budget(total))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(decode.load_pixels, [path] * 6))
    assert len(seen) == 6
    assert max(seen) <= most
