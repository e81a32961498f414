"""A product's nearest other products, and its colours."""

import json
import re

import numpy as np
import pytest
from support import model_of, photo, table

import pipeline_alex

TAGS = ["sale", "Sale|summer", "summer", "", "winter", "sale", "summer", "sale"]
COLOURS = ["Red", "red", "Blue", ""]


@pytest.fixture
def model(finished):
    return pipeline_alex.load(model_of(finished["match"]))


@pytest.fixture
def shop(tmp_path):
    rows = ["image,product,tags,range,colour"]
    for item, tags in enumerate(TAGS):
        for number, colour in enumerate(COLOURS):
            photo(tmp_path / f"shop/{item}-{number}.png", item, number)
            rows.append(f"{item}-{number}.png,00{item},{tags},{item % 2},{colour}")
    (tmp_path / "shop/products.csv").write_text("\n".join(rows))
    return tmp_path / "shop"


def share_a_tag(a, b):
    return set(TAGS[a].lower().split("|")) & set(TAGS[b].lower().split("|")) - {""}


@pytest.mark.parametrize(
    ("same", "may_pair"),
    [
        ([], lambda a, b: True),
        (["--same", "Tags"], share_a_tag),
        (["--same", "tags", "--same", "range"], lambda a, b: share_a_tag(a, b) and a % 2 == b % 2),
    ],
)
def test_similar_ranks_the_others_by_their_mean_embeddings(cli, model, shop, same, may_pair):
    arguments = ("--model", model.path, "--catalogue", shop, "--out", "s.csv", "--top", 3)
    said = cli("similar", *arguments, *same).err
    assert bool(re.search("1 product whose .* is blank", said)) == bool(same)
    means = [model.embed(sorted(shop.glob(f"{item}-*"))).mean(axis=0) for item in range(8)]
    means = [mean / np.linalg.norm(mean) for mean in means]
    expected = []
    for a in range(8):
        others = [(means[a] @ means[b], b) for b in range(8) if a != b and may_pair(a, b)]
        for rank, (cosine, b) in enumerate(sorted(others, reverse=True)[:3], 1):
            expected.append([f"00{a}", f"00{b}", str(rank), pytest.approx(cosine, abs=1e-4)])
    rows = table(shop.parent / "s.csv")
    assert [[r["label"], r["similar"], r["rank"], float(r["cosine"])] for r in rows] == expected


def test_a_result_lists_each_colour_once_with_a_photo_of_it(cli, model, shop):
    arguments = ("--model", model.path, "--catalogue", shop, "--out", "found.json")
    cli("search", shop / "5-1.png", *arguments)
    [query] = json.loads((shop.parent / "found.json").read_text())
    assert query["results"][0]["colours"] == [
        {"name": "red", "path": str(shop / "5-1.png")},
        {"name": "Blue", "path": str(shop / "5-2.png")},
    ]
