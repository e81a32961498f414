"""Products that the table lists twice."""

from types import SimpleNamespace

import numpy as np
import pytest
from support import build, photo, table

from pipeline_alex.tasks.match.label_issues import LabelIssues
from pipeline_alex.tasks.match.record_linkage import link_items
from pipeline_alex.tasks.proposing import TableColumns

COUNT = 200


def catalogue():
    """Names such as "Kmuola Yoga Tee", and three columns of a few values each."""
    random = np.random.default_rng(0)
    names = [
        f"{''.join(random.choice(list('aeiklmnorstu'), 6)).title()} "
        f"{random.choice(['Yoga', 'Gym', 'Running'])} {random.choice(['Tee', 'Short', 'Pant'])}"
        for _ in range(COUNT)
    ]
    return names, [list(map(str, random.integers(values, size=COUNT))) for values in (4, 9, 30)]


def linked(names, columns, is_test=()):
    """Each item looks most like the ten after it, and none so much as to be doubted."""
    items = np.arange(COUNT)
    look_alikes = (items[:, None] + np.arange(1, 11)) % COUNT
    by_looks = LabelIssues(items, np.zeros(COUNT), look_alikes[:, 0])
    labelled = SimpleNamespace(table=TableColumns(names, columns), is_test=np.isin(items, is_test))
    found = link_items(by_looks, look_alikes, labelled, items)
    return {frozenset((first, second)) for first, _, second in found.over(0.1)}


@pytest.mark.parametrize(
    "name",
    [
        "Éloïse Warm-Up Tee",
        "ELOISE WARM UP TEE",
        "Éloïse Warm-Up Tee - Navy",
        "New Éloïse™ Warm-Up Tee",
        "Éloïse Warmup Tee",
        "Éloïsse Warm-Up Tee",
    ],
)
@pytest.mark.parametrize("twin", [3, 100])  # a look-alike, and not
def test_a_second_listing_is_found_however_its_name_is_written(name, twin):
    names, columns = catalogue()
    names[0], names[twin] = "Éloïse Warm-Up Tee", name
    for cells in columns:
        cells[twin] = cells[0]
    assert linked(names, columns, is_test=[0]) == {frozenset((0, twin))}


def test_names_and_cells_that_many_products_share_prove_nothing():
    names, columns = catalogue()
    assert linked(names, columns) == set()
    assert linked([name.split()[-1] for name in names], [["same"] * COUNT]) == set()
    assert linked([""] * COUNT, []) == set()


@pytest.mark.parametrize("label", ["sku", "title"])
def test_the_stage_reads_names_from_the_table_and_offers_a_test_product(start, tmp_path, label):
    names, columns = catalogue()
    lines = ["path,sku,split,title,price"]
    for item, number in np.ndindex(36, 4):
        split = ("train", "train", "val", "test")[item % 4]
        sku, title = f"sku{item}", names[item]
        if item in (0, 3) and number > 1:
            sku, title, split = f"again{item}", f"{title} (Red)", "train"
        photo(tmp_path / f"photos/{item}-{number}.png", item, number)
        lines.append(f"{item}-{number}.png,{sku},{split},{title},{columns[1][item]}")
    (tmp_path / "photos/table.csv").write_text("\n".join(lines))
    build(start(tmp_path, "match", columns={"label": label}), "propose")
    merges = table(tmp_path / "results/propose/merges.csv")
    twins = [(f"again{n}", f"sku{n}") for n in (0, 3)]
    if label == "title":
        twins = [(f"{names[n]} (Red)", names[n]) for n in (0, 3)]
    found = {frozenset((row["label"], row["into"])) for row in merges[:2]}
    assert found == set(map(frozenset, twins))
    assert f"{names[3]} (Red)" in (tmp_path / "results/propose/questions.json").read_text()
