from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.history import Draw, History
from pipeline_alex.dataset.splits import assign_splits
from pipeline_alex.packing.batching import plan_batches
from pipeline_alex.tasks import task_named

tasks = st.sampled_from(["match", "classify"])


def entries(sizes, split=""):
    return [
        Entry(f"{split}{label}/{n}", str(label), split, content=f"{label}-{n}")
        for label, size in enumerate(sizes)
        for n in range(size)
    ]


def split(sizes, task, seed=0):
    assign_splits(found := entries(sizes), task_named(task), Draw(seed, 0.15, 0.15, ""))
    return found


@given(st.lists(st.integers(2, 5), min_size=6, max_size=40), st.integers(0, 99))
def test_an_item_lies_in_one_split_and_each_split_has_two(sizes, seed):
    places = {(entry.label, entry.split) for entry in split(sizes, "match", seed)}
    assert len(places) == len(sizes)
    assert min(Counter(s for _, s in places)[name] for name in ("train", "val", "test")) >= 2


@given(st.lists(st.integers(1, 12), min_size=1, max_size=8), st.integers(0, 99))
def test_a_small_class_is_topped_up_train_first(sizes, seed):
    found = split(sizes, "classify", seed)
    for label, size in enumerate(sizes):
        assert {e.split for e in found if e.label == str(label)} == {
            *["train", "val", "test"][:size]
        }


@given(tasks, st.integers(0, 99))
def test_more_data_moves_no_image(task, seed):
    sizes = [3] * 120 if task == "match" else [120] * 3
    before = {entry.file: entry.split for entry in split(sizes, task, seed)}
    after = {entry.file: entry.split for entry in split([n + 2 for n in sizes * 2], task, seed)}
    assert before.items() <= after.items()


def test_shares_are_met_and_the_seed_matters():
    first, second = ([e.split for e in split([5000], "classify", seed)] for seed in (0, 1))
    assert 650 < first.count("val") < 850
    assert first != second


def test_a_lacking_split_is_carved_from_train_alone():
    found = entries([50, 50], "train") + entries([5, 5], "test")
    assign_splits(found, task_named("classify"), Draw(0, 0.15, 0.15, ""))
    assert {entry.split for entry in found[:100]} == {"train", "val"}
    assert {entry.split for entry in found[100:]} == {"test"}


@given(tasks, st.lists(st.integers(1, 7), min_size=1, max_size=60), st.integers(8, 20), st.data())
def test_one_photo_more_or_less_changes_at_most_two_batches(task, sizes, capacity, data):
    def batches(members):
        return {
            (b.name, tuple(e.file for e in b.entries))
            for b in plan_batches(members, task_named(task), capacity)
        }

    whole = entries(sizes, "train")
    gone = data.draw(st.sampled_from(whole))
    more, fewer = batches(whole), batches([entry for entry in whole if entry is not gone])
    assert len(more - fewer) <= 2
    assert len(fewer - more) <= 1
    assert sorted(file for _, files in more for file in files) == sorted(e.file for e in whole)
    assert max(len(files) for _, files in more) <= capacity


changes = st.tuples(
    st.sampled_from(["rename", "merge", "add", "delete", "copy", "move"]),
    st.integers(0, 999),
    st.integers(0, 999),
)


def changed(files, kind, first, second, step):
    """`files` holds each path's label and content."""
    paths = sorted(files)
    path, other = paths[first % len(paths)], files[paths[second % len(paths)]][0]
    label, content = files[path]
    if kind == "rename":
        return {f"{step}-{p}": (f"{step}-{old}", c) for p, (old, c) in files.items()}
    if kind == "merge":
        return {p: (other if old == label else old, c) for p, (old, c) in files.items()}
    if kind == "add":
        return files | {f"new{step}-{n}": (f"new{step}", f"inew{step}-{n}") for n in range(3)}
    rest = files if kind == "copy" else {p: file for p, file in files.items() if p != path}
    return rest if kind == "delete" else rest | {f"{kind}{step}": (other, content)}


@given(tasks, st.lists(changes, max_size=8), st.integers(0, 99))
def test_no_change_brings_a_trained_photo_into_test_and_a_second_run_changes_nothing(
    task, steps, seed
):
    draw, history, learnt = Draw(seed, 0.25, 0.25, ""), History(), set()
    files = {e.file: (e.label, f"i{e.content}") for e in entries([3] * 90)}

    def run(history):
        found = [Entry(path, label, content=content) for path, (label, content) in files.items()]
        assign_splits(found, task_named(task), draw, history)
        return found, history.updated(found, {e.path: e.label for e in found}, draw)

    for step, change in enumerate([("add", 0, 0), *steps]):
        files = changed(files, *change, step)
        found, history = run(history)
        assert run(history) == (found, history)
        # Of several copies, the one in the first split is the one that is used.
        learnt_now = {entry.content for entry in found if entry.split != "test"}
        assert learnt.isdisjoint({entry.content for entry in found} - learnt_now)
        learnt |= learnt_now
