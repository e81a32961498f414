import pytest

from pipeline_alex import PipelineError
from pipeline_alex.dataset.index import build_index
from pipeline_alex.tasks import task_named


def unlabelled(folder, **settings):
    index = build_index(folder.scan(**settings), task_named("classify"), 0, None)
    assert not any(entry.label for entry in index.unlabelled())
    return [entry.path for entry in index.unlabelled()]


@pytest.mark.parametrize(
    ("labelled", "others"),
    [
        ([], ["1.jpg", "2.jpg"]),
        ([], ["photos/1.jpg", "photos/2.jpg"]),
        ([], ["test/1.jpg", "train/2.jpg"]),
        (["hat/1.jpg", "cap/2.jpg"], ["3.jpg"]),
        (["hat/1.jpg", "cap/2.jpg"], ["_Unsorted/3.jpg", "to_sort/may/4.jpg"]),
        (["labelled/hat/1.jpg", "labelled/cap/2.jpg"], ["unlabelled/3.jpg"]),
    ],
)
def test_images_outside_a_label_s_folder_are_unlabelled(folder, labelled, others):
    assert unlabelled(folder.photos(*labelled, *others)) == others
    assert folder.facts("label") == {name: name.split("/")[-2] for name in labelled}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path,label\na.jpg,hat\nb.jpg,\n", ["b.jpg", "c.jpg"]),
        ("path,label,brand\na.jpg,,x\nb.jpg,,x\nc.jpg,,y\n", ["a.jpg", "b.jpg", "c.jpg"]),
        ("path,title\na.jpg,A\nb.jpg,B\n", ["a.jpg", "b.jpg", "c.jpg"]),
    ],
)
def test_a_table_may_label_some_images_or_none(folder, text, expected):
    assert unlabelled(folder.photos("a.jpg", "b.jpg", "c.jpg").write("t.csv", text)) == expected


@pytest.mark.parametrize(
    ("text", "message", "settings"),
    [
        ("path,p,q\na.jpg,x,u\nb.jpg,x,v\nc.jpg,y,v", "label: p", {"columns": {"label": None}}),
        ("nr,kind\n10,x\n11,y\n", "t.csv may describe", {"layout": "folders"}),
    ],
)
def test_a_table_that_may_hold_labels_is_not_passed_over(folder, text, message, settings):
    with pytest.raises(PipelineError, match=message):
        folder.photos("a.jpg", "b.jpg", "c.jpg").write("t.csv", text).reading()
    assert len(unlabelled(folder, **settings)) == 3
