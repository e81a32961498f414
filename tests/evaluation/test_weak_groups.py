import numpy as np
import pytest

from pipeline_alex.evaluation.weak_groups import look_alike_groups, named_groups, weak_groups
from pipeline_alex.tasks.parts import Cases

PRODUCTS, VIEWS = 60, ("front", "front", "front", "back", "side2")
PRODUCT = np.repeat(np.arange(PRODUCTS), len(VIEWS))
VIEW = np.tile(VIEWS, PRODUCTS)


@pytest.fixture(scope="module")
def find():
    """Among 300 photos with 20 columns of noise. The first ten products look alike."""
    random = np.random.default_rng(0)
    paths = [f"shop/p{product}_{view}.jpg" for product, view in zip(PRODUCT, VIEW, strict=True)]
    columns = {f"c{n}": random.choice(list("abcdef"), PRODUCTS)[PRODUCT] for n in range(20)}
    columns["kind"] = np.where(PRODUCT >= 45, "sale|socks", "sale")
    outputs = random.normal(size=(len(paths), 8)) + 20 * np.eye(8)[0] * (PRODUCT < 10)[:, None]
    tiers = named_groups(paths, [[]] * len(paths), columns), look_alike_groups(outputs)
    return lambda values: weak_groups(Cases(np.arange(len(paths)), values * 1.0, PRODUCT), *tiers)


@pytest.mark.parametrize(
    ("fails", "description"),
    [
        (VIEW == "back", "with “back” in their file name"),
        (VIEW != "front", "without “front” in their file name"),
        (PRODUCT >= 45, "whose kind is “socks”"),
        (PRODUCT < 10, "that the model finds alike"),
    ],
)
def test_a_group_that_fails_is_named_once(find, fails, description):
    rights = np.random.default_rng(1).random(len(fails)) < np.where(fails, 0.2, 0.95)
    (group,) = find(rights)
    assert group.description.endswith(description)
    assert fails[group.rows].mean() > 0.8
    assert group.score == rights[group.rows].mean()
    assert group.others_score == np.delete(rights, group.rows).mean()


def test_two_weaknesses_are_both_named(find):
    found = find((VIEW != "back") & (PRODUCT < 45))
    assert {group.description.split("“")[1].split("”")[0] for group in found} == {"back", "socks"}


@pytest.mark.parametrize("score", [0.5, 0.8, 0.97])
@pytest.mark.parametrize("by_product", [False, True])
def test_shuffled_outcomes_have_no_weak_group(find, score, by_product):
    """Also where a product's photos all fail together, which makes chance groups look surer."""
    units = PRODUCT if by_product else np.arange(len(PRODUCT))
    rights, random = np.linspace(0, 1, units.max() + 1) < score, np.random.default_rng(2)
    assert not any(find(random.permutation(rights)[units]) for _ in range(10))


def test_a_model_with_no_mistakes_or_nothing_right_has_none(find):
    assert find(np.ones(len(PRODUCT))) == find(np.zeros(len(PRODUCT))) == []
