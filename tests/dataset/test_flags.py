"""Yeses and noes in other forms than a column for each tag, and what only looks like them."""

import json

import pytest

from pipeline_alex import PipelineError

NAMES = ["bag", "coat", "hat"]
BITS = {"a.jpg": "101", "b.jpg": "010", "c.jpg": "011", "d.jpg": "000"}
TAGS = {"a.jpg": "bag|hat", "b.jpg": "coat", "c.jpg": "coat|hat", "d.jpg": "(none)"}


@pytest.mark.parametrize("header", ["labels", "attr_vector"])
@pytest.mark.parametrize("gap", ["", " "])
def test_a_vector_needs_no_separator_and_no_known_header(folder, header, gap):
    rows = [(name, gap.join(bits)) for name, bits in BITS.items()]
    folder.photos(*BITS).table("t.csv", ("image", header), *rows)
    folder.write("classes.txt", "\n".join(NAMES))
    assert folder.facts("label", kind="tag") == TAGS


def test_vectors_that_have_lost_their_leading_zeros_are_refused(folder):
    rows = [(name, int(bits)) for name, bits in BITS.items()]
    folder.photos(*BITS).table("t.csv", ("image", "labels"), *rows)
    with pytest.raises(PipelineError, match=r"line 5: '0'.*leading zeros"):
        folder.reading("tag")
    assert folder.facts("label", kind="tag", separator="none")["a.jpg"] == "101"


@pytest.mark.parametrize(
    ("kind", "labels"), [("tag", ["1", "10", "11", "0"]), ("class", ["100", "101", "110", "111"])]
)
def test_numbers_of_noughts_and_ones_stay_numbers(folder, kind, labels):
    expected = dict(zip(BITS, labels, strict=True))
    folder.photos(*BITS).table("t.csv", ("image", "label"), *expected.items())
    assert folder.facts("label", kind=kind) == expected


def test_identities_beside_attributes_are_no_tags(folder):
    rows = [" ".join([name, *bits]).replace("0", "-1") for name, bits in BITS.items()]
    folder.photos(*BITS).write("list_attr.txt", "\n".join(["4", " ".join(NAMES), *rows]))
    folder.write("identity.txt", "a.jpg 7\nb.jpg 7\nc.jpg 8\nd.jpg 8\n")
    assert folder.facts("label", kind="tag") == TAGS


def test_a_field_that_is_always_1_is_no_tag(folder):
    for name, bits in BITS.items():
        flags = {tag: bit == "1" for tag, bit in zip(NAMES, bits, strict=True)}
        folder.photos(name).write(f"{name[0]}.json", json.dumps({"version": 1, "has": flags}))
    assert folder.facts("label", kind="tag") == TAGS


def test_an_empty_label_file_does_not_hide_the_others(folder):
    for name, tags in TAGS.items():
        folder.photos(name).write(f"{name[0]}.txt", tags.replace("|", ", ").replace("(none)", ""))
    assert folder.facts("label", kind="tag") == TAGS


@pytest.mark.parametrize("headers", [("LabelName", "Confidence"), ("label", "present")])
def test_a_row_may_say_that_its_label_does_not_apply(folder, headers):
    rows = [(name, *pair) for name, bits in BITS.items() for pair in zip(NAMES, bits, strict=True)]
    folder.photos(*BITS).table("t.csv", ("image", *headers), *rows)
    tags = folder.facts("label", kind="tag")
    assert {name: label.replace("LabelName=", "") for name, label in tags.items()} == TAGS
    folder.table("t.csv", ("image", *headers), *rows[:2], *rows[3:6])
    assert folder.facts("label") == {"a.jpg": "bag", "b.jpg": "coat"}


@pytest.mark.parametrize("naming", ["name", "key", "trait_type"])
def test_a_value_keeps_the_name_beside_it(folder, naming):
    records = [
        {
            "image": name,
            "attributes": [{naming: n, "value": b} for n, b in zip(NAMES, bits, strict=True)],
        }
        for name, bits in BITS.items()
    ]
    folder.photos(*BITS).write("t.json", json.dumps(records))
    assert folder.facts("label", kind="tag") == TAGS
