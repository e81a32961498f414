import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline_alex import PipelineError
from pipeline_alex.dataset.tags import label_of, tags_of, unknown_tags_of

TAGS = st.sets(st.text("a|?\\(none)=", min_size=1, max_size=6) | st.just("(none)"), max_size=4)
NAMES = ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(TAGS, TAGS)
def test_any_tags_come_back_from_their_label(tags, unknown):
    label = label_of(tags, unknown)
    assert (tags_of(label), unknown_tags_of(label)) == (sorted(tags), sorted(unknown - tags))


def labels(folder, **settings):
    return [entry.label for entry in folder.reading("tag", **settings).entries]


def with_cells(folder, header, *cells):
    return folder.photos(*NAMES).table("t.csv", ["path", header], *zip(NAMES, cells, strict=True))


def test_several_columns_give_tags_named_after_them(folder):
    rows = ["a.jpg,1,Red,hat,9.5", "b.jpg,1,,hat,9.5", "c.jpg,2,red,cap,3", "d.jpg,3,#N/A,,3"]
    folder.photos(*NAMES).write("t.csv", "\n".join(["path,product,Colour,type,price", *rows]))
    expected = ["colour=red|type=hat", "type=hat", "colour=red|type=cap", ""]
    assert labels(folder, columns={"label": ["colour", "type"]}) == expected
    assert [entry.group for entry in folder.reading("tag").entries] == list("1123")
    with pytest.raises(PipelineError, match="--task tag"):
        folder.reading("class", columns={"label": ["colour", "type"]})


def test_without_settings_the_columns_that_name_a_kind_are_the_tags(folder):
    rows = ["a.jpg,A,red,hat,9", "b.jpg,B,blue,hat,9", "c.jpg,C,red,cap,3", "d.jpg,D,blue,cap,3"]
    folder.photos(*NAMES).write("t.csv", "\n".join(["path,code,colour,shape,weight", *rows]))
    assert labels(folder)[:2] == ["colour=red|shape=hat", "colour=blue|shape=hat"]
    with pytest.raises(PipelineError, match=r"(?s)--task tag.*colour.*shape"):
        folder.reading("class")


@pytest.mark.parametrize("mark", ["|", ";", "; ", ",", ", ", " ", "/", "\n"])
def test_a_cell_holds_several_tags(folder, mark):
    with_cells(folder, "labels", f"sun{mark}sea", "sea", "sun", f"dog{mark}sun")
    assert labels(folder) == ["sea|sun", "sea", "sun", "dog|sun"]
    if mark != "/":
        with pytest.raises(PipelineError, match="--task tag"):
            folder.reading("class")
    assert len(set(folder.facts("label", separator="none").values())) == 4


def test_a_printed_list_and_a_json_list_are_tags(folder):
    with_cells(folder, "tags", "['sun', 'sea']", "['sea']", "[]", "")
    assert labels(folder) == ["sea|sun", "sea", "(none)", ""]
    (folder.root / "t.csv").unlink()
    folder.write(
        "t.jsonl", '{"file": "a.jpg", "tags": ["x y", "z"]}\n{"file": "b.jpg", "tags": ["z"]}'
    )
    assert labels(folder) == ["x y|z", "z"]


@pytest.mark.parametrize(
    ("header", "cells", "separator", "first"),
    [
        ("tags", ["hats, caps|red", "red", "blue", "blue"], "|", "hats, caps|red"),
        ("label", ["hats, caps", "shoes", "shoes", "bags"], "none", "hats, caps"),
        ("label", ["blue grey", "grey", "blue", "red"], "space", "blue|grey"),
        ("tags", ["dark red", "dark blue", "hat", "hat"], "none", "dark red"),
    ],
)
def test_an_ambiguous_separator_is_asked_for(folder, header, cells, separator, first):
    with pytest.raises(PipelineError, match=r"(?s)line 2: .* ambiguous.*index\.separator"):
        labels(with_cells(folder, header, *cells))
    assert labels(folder, separator=separator)[0] == first


@pytest.mark.parametrize(
    "cells",
    [
        ["men|tops", "women|tops", "men|shoes", "men"],
        ["shirt", "t shirt", "polo shirt", "hat"],
        ["tench, Tinca tinca", "crane", "crane, bird", "hen"],
    ],
)
def test_classes_with_marks_in_their_names_stay_classes(folder, cells):
    assert list(with_cells(folder, "labels", *cells).facts("label").values()) == cells


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["1,1,0", "0,,1", "0,0,0", ",,"], ["sea|sun", "dog|?sea", "(none)", ""]),
        (["x,x,", ",,x", "x,,", ",,"], ["sea|sun", "dog", "sun", ""]),
        (["1,1,-1", "-1,-1,1", "1,-1,1", "-1,-1,-1"], ["sea|sun", "dog", "dog|sun", "(none)"]),
        (["1,1,0", "0,-1,1", "0,0,0", "1,NaN,0"], ["sea|sun", "dog|?sea", "(none)", "sun|?sea"]),
    ],
)
def test_one_hot_columns_are_tags(folder, rows, expected):
    lines = [f"{name},{row}" for name, row in zip(NAMES, rows, strict=True)]
    folder.photos(*NAMES).write("t.csv", "\n".join(["image,sun,sea,dog", *lines]))
    assert labels(folder) == labels(folder, columns={"label": ["sun", "sea", "dog"]}) == expected
    with pytest.raises(PipelineError, match="--task tag"):
        folder.reading("class")


def test_the_rows_and_tables_of_one_image_are_united(folder):
    rows = [(name, tag) for name in NAMES for tag in ("sun", name[0])]
    folder.photos(*NAMES).table("t.csv", ["path", "label"], *rows)
    assert labels(folder) == ["a|sun", "b|sun", "c|sun", "d|sun"]
    with pytest.raises(PipelineError, match="--task tag"):
        folder.reading("class")
    folder.table("u.csv", ["path", "label"], ["a.jpg", "sea"], ["b.jpg", "sea"])
    assert labels(folder)[:3] == ["a|sea|sun", "b|sea|sun", "c|sun"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2\nHat Old\na.jpg  1 -1\nb.jpg  1  1\n", ["Hat", "Hat|Old"]),
        ("a.jpg 1 0 0\nb.jpg 1 0 1\n", ["0", "0|2"]),
        ("a.jpg 3 17\nb.jpg 17\nc.jpg 3\n", ["17|3", "17", "3"]),
    ],
)
def test_a_list_gives_tags(folder, text, expected):
    assert labels(folder.photos(*NAMES).write("train.txt", text)) == expected
