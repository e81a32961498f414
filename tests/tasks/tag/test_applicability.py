from types import SimpleNamespace

import numpy as np
import pytest

from pipeline_alex.tasks.tag.applicability import find_not_applicable
from pipeline_alex.tasks.tag.columns import Labels, columns_of
from pipeline_alex.tasks.tag.scores import TagPredictions


def found_in(counts, photos=1):
    """`counts` has the number of products with each label."""
    names = list(counts)
    labels = np.arange(len(names)).repeat(list(counts.values()))
    split = SimpleNamespace(
        labels=labels.repeat(photos), groups=np.arange(len(labels)).repeat(photos)
    )
    columns = columns_of(names)
    return find_not_applicable(columns, Labels(columns, names), [split])


SHIRTS = {"type=shirt|sleeve=long": 30, "type=shirt|sleeve=short": 28, "type=shirt": 2}


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ({"type=hat": 4, "type=bag": 9}, ["type=bag", "type=hat"]),
        ({"type=hat": 40, "type=hat|sleeve=long": 1}, ["type=hat"]),  # a slip
        ({"type=hoodie": 13, "type=hoodie|sleeve=long": 12}, None),  # half filled in
        ({"type=hat": 2}, None),
        ({"type=hat|cloth=felt": 12, "type=hat|cloth=straw": 12}, ["type=hat"]),
        ({"type=hat|type=sale": 9, "type=shirt|type=sale|sleeve=long": 9}, ["type=hat"]),
    ],
)
def test_a_column_does_not_apply_to_a_type_that_leaves_it_blank(others, expected):
    assert found_in(SHIRTS | others, photos=3).get("sleeve") == expected


@pytest.mark.parametrize("filled", [0.05, 0.3, 0.8])
def test_cells_that_are_blank_by_chance_give_no_rule(filled):
    random, rules = np.random.default_rng(0), 0
    for _ in range(20):
        labels = [
            f"type={random.integers(30)}|brand={random.integers(10)}"
            + "|sleeve=long" * (random.random() < filled)
            for _ in range(200)
        ]
        rules += bool(found_in({label: labels.count(label) for label in labels}, photos=4))
    assert rules <= 1


def test_a_withheld_answer_is_wrong_where_the_table_has_one():
    values, truth = np.float32([[0.9, 0.1]] * 3), np.int8([[1, 0], [1, 0], [-1, -1]])
    predicted = np.array([[True, False], [False, False], [False, False]])
    scores = TagPredictions(columns_of(["sleeve=long", "sleeve=short"]), values, predicted, truth)
    assert scores.scores()["accuracy_sleeve"] == 0.5
