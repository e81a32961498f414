import pytest

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.serving.filters import Filter


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"tags": "sale"}, [True, True, False]),
        ({"tags": "New In"}, [False, True, False]),
        ({"tags": "new in|sale"}, [False, True, False]),
        ({"label": "a"}, [True, False, False]),
        ({"colour": "blue"}, [False, True, False]),
        ({"variant": "red"}, [True, False, True]),
    ],
)
def test_a_filter_finds_a_variant_and_any_value_that_a_cell_lists(where, expected):
    rows = [("a", "Red", "sale"), ("a|b", "Blue", "new in|sale"), ("c", "Red", "wholesale")]
    entries = [
        Entry(f"{label}.jpg", label, variant=variant, columns={"Tags": tags, "Color": variant})
        for label, variant, tags in rows
    ]
    assert Filter(entries).passing(where).tolist() == expected
