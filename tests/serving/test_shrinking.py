"""A catalogue does not shrink in silence, whichever command looks at it."""

import shlex
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build, configure, contents, correct, manifest, model_of, new_project, photo

import pipeline_alex
from pipeline_alex import Catalogue, PipelineError
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.inventory import Inventory, Photo, lost_photos
from pipeline_alex.serving.live import Live

ITEMS, EACH = 24, 3


@pytest.fixture(scope="module")
def model(finished):
    return pipeline_alex.load(model_of(finished["match"]))


@pytest.fixture
def shop(tmp_path):
    """A project that reads a table, and has been indexed."""
    rows = ["image,product"]
    for item in range(ITEMS):
        for number in range(EACH):
            photo(tmp_path / f"shop/export/{item}-{number}.png", item, number)
            rows.append(f"{item}-{number}.png,p{item}")
    (tmp_path / "shop/export/products.csv").write_text("\n".join(rows) + "\n")
    build(root := new_project(tmp_path / "shop", images="export"), "index")
    return root


def late_photos(export):
    return [export / f"{item}-{n}.png" for item in range(16, ITEMS) for n in range(EACH)]


def cut_the_table(export):
    rows = (export / "products.csv").read_text().splitlines()
    (export / "products.csv").write_text("\n".join(rows[: 1 + 16 * EACH]))


def delete_photos(export):
    for path in late_photos(export):
        path.unlink()


def delete_both(export):
    cut_the_table(export)
    delete_photos(export)


def break_off_a_copy(export):
    for path in late_photos(export):
        path.write_bytes(path.read_bytes()[:99])


def follow_the_advice(cli, message):
    assert cli(*shlex.split(message.split("`")[1])[1:]).err.endswith("without 24 images.\n")


@pytest.mark.parametrize("cut", [cut_the_table, delete_photos, delete_both])
def test_a_cut_stops_every_command_until_it_is_accepted(cli, model, shop, monkeypatch, cut):
    monkeypatch.chdir(shop)
    live, results = Live(lambda: model, None), contents(shop / "results/index")
    cut(shop / "export")
    live.poll()
    assert "24 of the catalogue's 72 images are lost" in live.problems["catalogue"]
    assert len(live.now.catalogue.labels) == ITEMS
    asking = "export/0-0.png", "--model", model.path
    commands = [["index", "--fresh"], ["pack"], ["search", *asking]]
    commands += [["assign", *asking, "--out", "filed.csv"]]
    for command in commands:
        message = cli(*command, code=1).err
        assert "24 of the catalogue's 72 images" in message
    assert contents(shop / "results/index").items() <= results.items()
    assert (shop / "results/index/receipt.json").exists()
    follow_the_advice(cli, message)
    live.poll()
    assert (live.problems, len(live.now.catalogue.labels)) == ({}, 16)
    for command in commands:
        cli(*command)
    assert sum(row["status"] == "used" for row in manifest(shop).values()) == 48


@pytest.mark.parametrize("cut", [cut_the_table, delete_photos, break_off_a_copy])
def test_a_catalogue_that_is_no_project_is_guarded_too(cli, model, shop, cut):
    export = (shop / "export").rename(shop / "it's an export")
    Catalogue(model, export)
    cut(export)
    with pytest.raises(PipelineError, match="24 of the catalogue's 72 images") as refusal:
        Catalogue(model, export)
    follow_the_advice(cli, str(refusal.value))
    assert len(Catalogue(model, export)) == 48


@pytest.mark.parametrize("can_write", [True, False])
def test_small_losses_add_up_and_so_do_photos_that_were_never_indexed(
    model, project, said, can_write
):
    shutil.rmtree(project / ".pipeline-alex")  # the index alone tells what there was
    if not can_write:
        (project / ".pipeline-alex").touch()
    added = [photo(project / f"photos/added{item}/0.png", 100 + item) for item in range(8)]
    catalogue = Catalogue(model, project)
    for path in added[:4]:
        path.unlink()
        assert catalogue.update()
    assert "lacks 4 images" in said[-1]
    added[4].unlink()
    for attempt in (catalogue.update, catalogue.update, lambda: catalogue.with_model(model)):
        with pytest.raises(PipelineError, match="5 of the catalogue's 80 images"):
            attempt()
    photo(added[4], 104)
    assert not catalogue.update()  # it is as it was


def test_an_index_that_is_checked_out_brings_its_own_photos(model, project, tmp_path):
    earlier = shutil.copytree(project / "results/index", tmp_path / "index")
    for item in range(20):
        photo(project / f"photos/added/{item}.png", 100 + item)
    build(project, "index")
    shutil.rmtree(project / "photos/added")
    shutil.copytree(earlier, project / "results/index", dirs_exist_ok=True)
    assert len(Catalogue(model, project)) == 72


def test_what_the_corrections_or_max_bad_allow_is_no_loss(model, shop):
    correct(shop, *(f"exclude,{path.name}," for path in late_photos(shop / "export")))
    assert len(Catalogue(model, shop)) == 48
    build(shop, "index")
    (shop / "config/corrections.csv").unlink()
    build(shop, "index")
    delete_both(shop / "export")
    assert len(Catalogue(model, configure(shop, pack={"max_bad": 0.4}))) == 48
    assert build(shop, "index") == ["index"]


def test_stray_photos_neither_hide_a_loss_nor_is_an_answer_taken_back_one(tmp_path):
    def entries(labelled, source):
        found = [Entry(f"{n}.jpg", content=f"i{n}") for n in range(1000)]
        for entry in found[:labelled]:
            entry.label, entry.source = "item", source
        return found[:labelled] + [entry.set_aside("unlabelled", "") for entry in found[labelled:]]

    inventory = Inventory(tmp_path, None, 0.05)
    inventory.check(entries(20, "confirmed"))
    inventory.check(entries(10, "confirmed"))
    inventory.check(entries(20, ""))
    with pytest.raises(PipelineError, match="10 of the catalogue's 20 images"):
        inventory.check(entries(10, ""))


CHANGES = ["kept", "moved", "relabelled", "saved again", "saved again and moved", "deleted"]


@given(st.lists(st.sampled_from(CHANGES), min_size=1, max_size=30), st.booleans())
def test_only_deleted_photos_are_lost(changes, gains_a_product):
    before = [Photo(f"i{n}", f"{n}.jpg", f"p{n}", True) for n in range(len(changes) + 1)]
    now = [Entry("new.jpg", "new", content="inew")] if gains_a_product else []
    for (content, path, label, _), change in zip(before, [*changes, "kept"], strict=True):
        content += "2" * 9 if "saved" in change else ""
        path = f"elsewhere/{path}" if "moved" in change else path
        label = f"SKU-{label}" if change == "relabelled" else label
        if change != "deleted":
            now.append(Entry(path, label, content=content))
    deleted = [photo for photo, change in zip(before, changes, strict=False) if change == "deleted"]
    assert lost_photos(before, now) == deleted


def test_a_new_export_with_nothing_in_common_is_judged_by_its_size():
    before = [Photo(f"i{n}", f"{n}.jpg", f"p{n}", True) for n in range(10)]
    saved = [Entry(f"SKU-{n}.webp", f"SKU-{n}", content=f"iwebp{n}") for n in range(10)]
    assert lost_photos(before, saved) == []
    assert len(lost_photos(before, saved[:6])) == 4
    placeholders = [Entry(photo.path, photo.label, content="isoon") for photo in before]
    assert len(lost_photos(before, placeholders)) == 9


def test_a_new_clone_knows_the_photos_from_its_recorded_splits(cli, shop, tmp_path, monkeypatch):
    clone = tmp_path / "clone"
    shutil.copytree(shop, clone, ignore=shutil.ignore_patterns("results", ".*"))
    monkeypatch.chdir(clone)
    delete_both(clone / "export")
    follow_the_advice(cli, cli("index", code=1).err)
    assert build(clone, "index") == ["index"]


def test_another_data_set_is_no_loss_once_the_setting_names_it(shop):
    for item in range(8):
        for number in range(2):
            photo(shop / f"other/item{item}/{number}.png", 100 + item, number)
    assert build(shop, "index", images="other") == ["index"]
