"""Splits and corrections follow a photo through all that a shop does to its files and labels."""

import shutil
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import build, configure, correct, manifest, new_project, photo, shell, write_images

from pipeline_alex import PipelineError
from pipeline_alex.dataset.corrections import refusals
from pipeline_alex.dataset.entry import load_entries
from pipeline_alex.dataset.label_tracking import find_renames
from pipeline_alex.dataset.tags import tags_of
from pipeline_alex.workspace import Project


def indexed(root, **changes):
    build(root, "index", **changes)
    return {e.path: e for e in load_entries(root / "results/index/entries.json") if e.is_image}


def splits(root, **changes):
    return {e.content: e.split for e in indexed(root, **changes).values() if e.used}


def rename_labels(root, prefix="SKU-"):
    for folder in root.glob("photos/label*"):
        folder.rename(folder.with_name(prefix + folder.name))


def save_again(path, to=None):
    with Image.open(path) as image:
        larger = image.resize((image.width + 16, image.height + 16), Image.Resampling.BICUBIC)
    path.unlink()
    (to := to or path).parent.mkdir(exist_ok=True)
    larger.save(to, "JPEG", quality=97, subsampling=0)


def export(root, rows, header="path,label"):
    lines = [header, *(",".join(row) for row in rows)]
    (root / "photos/table.csv").write_text("\n".join(lines) + "\n")


@pytest.fixture
def shop(tmp_path):
    return new_project(tmp_path / "shop")


@pytest.mark.parametrize("task", ["match", "classify"])
def test_renaming_every_label_and_file_moves_no_photo(tmp_path, task):
    before = splits(root := new_project(tmp_path, task))
    rename_labels(root)
    for path in list(root.glob("photos/*/*")):
        path.rename(path.with_name(f"img-{path.name}"))
    assert splits(root) == before
    shutil.rmtree(root / "results")
    (root / "config/splits.lock").unlink()
    assert splits(root) != before  # the names alone would have moved them


@pytest.mark.parametrize("task", ["match", "classify"])
def test_photos_that_are_renamed_and_saved_again_keep_their_splits(tmp_path, task):
    build(root := new_project(tmp_path, task), "pack")
    before = {path: row["split"] for path, row in manifest(root).items()}
    for path in before:
        save_again(root / "photos" / path, root / f"photos/new-{path}.jpg")
    after = {path: entry.split for path, entry in indexed(root).items()}
    assert after == {f"new-{path}.jpg": split for path, split in before.items()}


def test_a_clone_gets_the_same_splits_and_a_new_seed_others_until_it_is_undone(shop, tmp_path):
    before = splits(shop)
    rename_labels(shop)
    clone = shutil.copytree(
        shop, tmp_path / "clone", ignore=shutil.ignore_patterns("results", ".*")
    )
    assert splits(clone) == before
    assert splits(clone, seed=1) != before
    assert splits(clone, seed=0, index={"test": 0.4}) != before
    assert splits(clone, index={"test": 0.2}) == before


def test_splits_that_come_with_a_pull_are_taken_up(shop, tmp_path):
    theirs = shutil.copytree(shop, tmp_path / "theirs")
    rename_labels(theirs)
    assert splits(shop) != (expected := splits(theirs))
    assert build(shop, "index") == []
    shutil.copy(theirs / "config/splits.lock", shop / "config")
    assert splits(shop) == expected


def test_a_product_that_is_away_for_a_week_comes_back_to_its_split(shop, tmp_path):
    before = splits(shop)
    away = [f"label{n}" for n in range(0, 24, 4)]
    for name in away:
        shutil.move(shop / "photos" / name, tmp_path / name)
    splits(shop, pack={"max_bad": 1})
    for name in away:
        shutil.move(tmp_path / name, shop / "photos" / f"back-{name}")
    assert splits(shop) == before


def test_a_growing_table_of_tags_moves_no_photo(tmp_path):
    root, before = configure(tmp_path, images="photos", task="tag"), {}
    for count in (40, 55, 80):
        for n in range(count):
            photo(root / f"photos/{n}.png", n)
        rows = [(f"{n}.png", f"c{n % 13}", f"m{n % 17}") for n in range(count)]
        export(root, rows, "path,colour,material")
        after = splits(root, index={"columns": {"label": ["colour", "material"]}})
        assert before.items() <= after.items()
        before = after


@pytest.mark.parametrize("by", ["merge", "relabel", "confirm", "the shop"])
def test_what_was_trained_on_stays_out_of_test_when_items_are_joined(shop, by):
    entries = indexed(shop).values()
    trained, tested = (next(e for e in entries if e.split == s) for s in ("train", "test"))
    if by == "the shop":
        shutil.move(shop / "photos" / trained.path, shop / "photos" / tested.label / "moved.png")
    else:
        correct(shop, f"{by},{trained.label if by == 'merge' else trained.path},{tested.label}")
    after = indexed(shop).values()
    assert {entry.split for entry in after if entry.label == tested.label} == {"train"}
    assert {e.content for e in after if e.split == "test"} < {
        e.content for e in entries if e.split == "test"
    }


def test_a_split_that_has_lost_all_its_items_is_carved_again(shop, said):
    for label in {entry.label for entry in indexed(shop).values() if entry.split == "test"}:
        shutil.rmtree(shop / "photos" / label)
    assert "test" in (after := splits(shop, pack={"max_bad": 1})).values()
    assert any("too little was left in test" in message for message in said)
    assert splits(shop, fresh=True) == after


def test_an_item_in_two_given_splits_is_scored_in_the_first_alone(tmp_path):
    for split, labels in {"train": range(6), "val": range(5, 9), "test": (0, 8, 9, 10)}.items():
        for label in labels:
            for number in range(2):
                photo(
                    tmp_path / f"photos/{split}/{label}/{number}.png",
                    label,
                    len(split) * 2 + number,
                )
    entries = indexed(configure(tmp_path, images="photos", task="match")).values()
    unscored = {(entry.split, entry.label) for entry in entries if not entry.scored}
    assert unscored == {("val", "5"), ("test", "0"), ("test", "8")}


def test_given_splits_that_cut_through_every_item_are_drawn_by_item(tmp_path, said):
    write_images(tmp_path / "photos/train")
    for label in range(24):
        photo(tmp_path / f"photos/test/label{label}/9.png", label, 9)
    entries = indexed(configure(tmp_path, images="photos", task="match")).values()
    assert len({(entry.label, entry.split) for entry in entries}) == 24
    assert {entry.split for entry in entries if entry.scored} == {"train", "val", "test"}
    assert any("given test split is not used" in message for message in said)


@pytest.mark.parametrize("is_run_first", [True, False])
def test_an_exclusion_follows_its_photo_and_spares_the_next_of_that_name(shop, is_run_first):
    indexed(shop)
    correct(shop, "exclude,label2/0.png,")
    if is_run_first:
        indexed(shop)
    time.sleep(0.02)  # for the file system's clock
    (shop / "photos/label2/0.png").rename(shop / "photos/label2/old.png")
    photo(shop / "photos/label2/0.png", 2, 50)
    entries = indexed(shop)
    assert [entries[f"label2/{n}.png"].status for n in ("old", 0)] == ["excluded", "used"]
    correct(shop, "exclude,label2/0.png,")
    assert [indexed(shop)[f"label2/{n}.png"].status for n in ("old", 0)] == ["excluded"] * 2


def test_a_row_that_is_written_after_a_photo_was_replaced_means_the_new_one(shop):
    indexed(shop)
    photo(shop / "photos/label2/0.png", 2, 50)
    correct(shop, "exclude,label2/0.png,")
    assert indexed(shop)["label2/0.png"].status == "excluded"


def test_an_excluded_photo_stays_out_when_it_is_saved_again_or_copied(shop):
    correct(shop, "exclude,label2/0.png,")
    build(shop, "pack")
    shutil.copy(shop / "photos/label2/0.png", shop / "photos/label3/copy.png")
    save_again(shop / "photos/label2/0.png", shop / "photos/label2/again.jpg")
    excluded = {path for path, entry in indexed(shop).items() if entry.status == "excluded"}
    assert excluded == {"label2/again.jpg", "label3/copy.png"}


def test_excluding_one_of_two_copies_keeps_the_other_through_renames(shop):
    shutil.copy(shop / "photos/label2/0.png", shop / "photos/label3/copy.png")
    correct(shop, "confirm,label2/0.png,label2", "exclude,label3/copy.png,")
    indexed(shop)
    rename_labels(shop)
    entries = indexed(shop)
    assert entries["SKU-label3/copy.png"].status == "excluded"
    assert entries["SKU-label2/0.png"].used
    (shop / "photos/SKU-label3/copy.png").unlink()
    assert indexed(shop)["SKU-label2/0.png"].used


def test_answers_follow_their_labels_through_two_renames(shop, said):
    photo(shop / "photos/unsorted/a.png", 6, 9)
    rows = ["confirm,unsorted/a.png,label6", "confirm,label5/0.png,label5", "merge,label3,label4"]
    correct(shop, *rows, "relabel,label1/0.png,label2", "differ,label8/0.png,label7")
    written, before = (shop / "config/corrections.csv").read_bytes(), indexed(shop).values()
    rename_labels(shop)
    indexed(shop)
    for folder in shop.glob("photos/SKU-*"):
        folder.rename(folder.with_name(f"x{folder.name}"))
    after = {(e.content, e.label, e.split) for e in indexed(shop).values()}
    assert after == {(e.content, f"xSKU-{e.label}", e.split) for e in before}
    assert ("differ", "xSKU-label8/0.png", "xSKU-label7") in Project.open(shop).answers()
    assert not any("corrections.csv" in message for message in said)
    assert (shop / "config/corrections.csv").read_bytes() == written


def test_a_refusal_follows_a_new_product_to_the_name_that_the_shop_gives_it(shop):
    photo(shop / "photos/unsorted/a.png", 50, 0)
    correct(shop, "confirm,unsorted/a.png,new-3fa81c07", "differ,label1,new-3fa81c07")
    indexed(shop)
    (shop / "photos/SKU-1").mkdir()
    (shop / "photos/unsorted/a.png").rename(shop / "photos/SKU-1/a.png")
    indexed(shop)
    assert ("label1", "SKU-1") in refusals(Project.open(shop).answers())


@pytest.mark.parametrize("arrival", ["copied", "moved", "resized", "before any run"])
def test_a_placeholder_gives_way_to_the_shops_name_with_all_its_photos(shop, said, arrival):
    for name in "ab":
        photo(shop / f"photos/unsorted/{name}.png", 50, ord(name))
    correct(shop, *(f"confirm,unsorted/{name}.png,new-3fa81c07" for name in "ab"))
    if arrival != "before any run":
        build(shop, "pack")
    photo(shop / "photos/SKU-1/a.png", 50, ord("a"))
    if arrival == "moved":
        (shop / "photos/unsorted/a.png").unlink()
    elif arrival == "resized":
        save_again(shop / "photos/SKU-1/a.png")
    used = {path: entry for path, entry in indexed(shop).items() if entry.used}
    assert {path for path, e in used.items() if e.label == "SKU-1"} == {
        "SKU-1/a.png",
        "unsorted/b.png",
    }
    assert not any(entry.label.startswith("new-") for entry in used.values())
    assert arrival == "before any run" or used["SKU-1/a.png"].split != "test"
    assert sum("has retired 1 row" in message for message in said) == 1


def test_a_label_that_the_shop_changes_afterwards_overrules_the_row(shop, said):
    correct(shop, "relabel,label2/0.png,label5", "relabel,label2/1.png,label5")
    indexed(shop)
    shutil.move(shop / "photos/label2/0.png", shop / "photos/label8/moved.png")
    entries = indexed(shop)
    assert [entries[p].label for p in ("label8/moved.png", "label2/1.png")] == ["label8", "label5"]
    assert any("retired 1 row" in message and "line 2)" in message for message in said)


def test_an_answer_about_one_column_outlasts_changes_to_the_others(tmp_path):
    root = configure(tmp_path, images="photos", task="tag")
    for n in range(30):
        photo(root / f"photos/{n}.png", n)

    def tags(colours, materials):
        rows = [(f"{n}.png", colours[n % 2], materials[n % len(materials)]) for n in range(30)]
        export(root, rows, "path,color,material")
        columns = {"label": ["color", "material"]}
        return tags_of(indexed(root, index={"columns": columns})["2.png"].label)

    correct(root, "confirm,2.png,Color=blue")
    assert tags(["Red", "Blue"], ["silk", "wool"]) == ["color=Blue", "material=silk"]
    assert tags(["Rot", "Blau"], ["silk", "wool", "felt"]) == ["color=Blau", "material=felt"]


def test_labels_are_matched_as_in_tables_and_a_new_one_is_named(shop, said):
    for old, new in {"label1": "0375917", "label2": "linen-shirt"}.items():
        (shop / "photos" / old).rename(shop / "photos" / new)
    values = ["375917", "Linen-Shirt", "375917.0", "Coat", "coat"]
    correct(shop, *(f"relabel,label{n + 5}/0.png,{value}" for n, value in enumerate(values)))
    labels = [indexed(shop)[f"label{n + 5}/0.png"].label for n in range(5)]
    assert labels == ["0375917", "linen-shirt", "0375917", "Coat", "Coat"]
    assert any("adds 1 label that the data does not have: 'Coat'" in line for line in said)


@pytest.mark.parametrize(
    ("value", "message"),
    [("7", "could be '007' or '07'"), ("1.2E+11", "rounded"), ("#N/A", "no label")],
)
def test_a_label_that_cannot_be_told_names_its_line(shop, value, message):
    for old, new in {"label1": "007", "label2": "07"}.items():
        (shop / "photos" / old).rename(shop / "photos" / new)
    correct(shop, f"relabel,label5/0.png,{value}")
    with pytest.raises(PipelineError, match=f"line 2: .*{message}"):
        indexed(shop)


@pytest.mark.parametrize("name", ["splits.lock", "corrections.lock"])
def test_a_merge_conflict_is_refused_by_name(shop, name):
    correct(shop, "exclude,label2/0.png,")
    indexed(shop)
    with (shop / "config" / name).open("a") as file:
        file.write("<<<<<<< HEAD\n")
    with pytest.raises(PipelineError, match=f"{name} is damaged"):
        indexed(shop, fresh=True)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40), st.permutations(range(20)))
def test_any_renaming_of_the_labels_is_found_swaps_too(labels, names):
    changes = [(str(label), str(names[label])) for label in labels]
    assert find_renames(changes, lambda label: [label]) == {a: b for a, b in changes if a != b}


def table_shop(root, label_of, items=range(24)):
    """The photos lie still, and only the table changes."""
    rows = [(f"{n}-{k}.png", label_of(n)) for n in items for k in range(2)]
    for n in range(24):
        for k in range(2):
            photo(root / f"photos/{n}-{k}.png", n, k)
    export(root, rows)
    return {path: entry.label for path, entry in indexed(root).items()}


@pytest.fixture
def answered(tmp_path):
    root = configure(tmp_path, images="photos", task="match", pack={"max_bad": 1})
    correct(root, "relabel,3-0.png,004", "merge,009,010")
    table_shop(root, "{:03}".format)
    return root


def assert_answers_hold(labels):
    assert labels["3-0.png"] == labels["4-0.png"] != labels["3-1.png"]
    assert labels["9-0.png"] == labels["10-0.png"]
    assert len(set(labels.values())) == 23


def test_answers_outlast_an_export_that_joins_products_by_mistake(answered):
    table_shop(answered, lambda n: f"shelf{n // 3}")
    assert_answers_hold(table_shop(answered, "{:03}".format))


def test_answers_follow_a_rename_that_happens_while_their_product_is_away(answered):
    table_shop(answered, "{:03}".format, [n for n in range(24) if n not in (4, 10)])
    assert_answers_hold(table_shop(answered, "SKU-{}".format))


def test_answers_outlast_a_spreadsheet_that_drops_their_zeros_after_a_rename(answered):
    table_shop(answered, "SKU-{}".format)
    (answered / "config/corrections.csv").unlink()
    correct(answered, "relabel,3-0.png,4", "merge,9,10")
    assert_answers_hold(table_shop(answered, "SKU-{}".format))


def test_rows_that_are_cut_for_one_run_and_pasted_back_mean_what_they_did(shop):
    correct(shop, "exclude,label2/0.png,", "merge,label3,label4")
    indexed(shop)
    (shop / "photos/label2/0.png").rename(shop / "photos/label2/old.png")
    photo(shop / "photos/label2/0.png", 2, 50)
    rows = (table := shop / "config/corrections.csv").read_text()
    table.write_text("action,target,value\n")
    (shop / "photos/label3").rename(shop / "photos/SKU-3")
    assert indexed(shop)["label2/old.png"].used
    table.write_text(rows)
    entries = indexed(shop)
    assert [entries[f"label2/{n}.png"].status for n in ("old", 0)] == ["excluded", "used"]
    assert entries["SKU-3/0.png"].label == "label4"


def test_a_clone_knows_a_corrected_photo_that_is_saved_again(shop, tmp_path):
    correct(shop, "exclude,label2/0.png,")
    indexed(shop)
    clone = tmp_path / "clone"
    shutil.copytree(shop, clone, ignore=shutil.ignore_patterns("results", ".*"))
    save_again(clone / "photos/label2/0.png")
    assert indexed(clone)["label2/0.png"].status == "excluded"


def test_a_new_tag_joins_its_column_and_follows_it(tmp_path):
    root = configure(tmp_path, images="photos", task="tag")
    correct(root, "confirm,2.png,Material=felt")
    for header in ("material", "fabric"):
        for n in range(30):
            photo(root / f"photos/{n}.png", n)
        export(
            root, [(f"{n}.png", f"c{n % 2}", f"m{n % 3}") for n in range(30)], f"path,c,{header}"
        )
        label = indexed(root, index={"columns": {"label": ["c", header]}})["2.png"].label
        assert tags_of(label) == ["c=c0", f"{header}=felt"]


def test_a_commit_of_the_tracked_files_takes_the_lock_files(shop):
    shell(shop, "git init -q")
    correct(shop, "exclude,label2/0.png,")
    indexed(shop)
    assert {"config/splits.lock", "config/corrections.lock"} < set(
        shell(shop, "git ls-files").split()
    )
