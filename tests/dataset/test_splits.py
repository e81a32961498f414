from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.history import Draw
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
