"""Photos from outside the project join it as copies, until the shop has them."""

import shutil

import pytest
from PIL import Image
from support import build, configure, contents, correct, manifest, new_project, photo

from pipeline_alex import PipelineError
from pipeline_alex.dataset.filed import filed_path, new_label
from pipeline_alex.dataset.index import Index
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.serving.labelled import LabelledImages
from pipeline_alex.workspace import Project


def file(root, label, number, *rows):
    """Each row has {} for the copy's path. All originals have one name."""
    original = photo(root.parent / f"new/{label}-{number}/IMG.png", label, number)
    path = Project.open(root).filed.add(original)
    correct(root, *(row.format(path) for row in rows))
    return path


def indexed(root):
    build(root, "index")
    return {e.path: e for e in Index.load(root / "results/index").entries if e.content}


def write_table(root):
    """The price varies within the first product alone, and the second has one colour."""
    lines = ["path,label,Title,price,Colour,brand"]
    for path in sorted(root.glob("photos/*/*")):
        label, colour = path.parent.name, ["Blue", "Red", "Green", "Grey"][int(path.stem[-1]) % 4]
        price = path.stem if label == "label0" else 9
        colour = "Blue" if label == "label1" else colour
        lines.append(f"{label}/{path.name},{label},The {label},{price},{colour},Acme")
    (root / "photos/table.csv").write_text("\n".join(lines) + "\n")
    columns = {"path": "path", "label": "label"}
    return configure(root, index={"layout": "table", "table": "table.csv", "columns": columns})


def import_photo(root, path, to, *, is_saved_again):
    (to := root / "photos" / to).parent.mkdir(exist_ok=True)
    if is_saved_again:
        with Image.open(root / path) as image:
            image.resize((40, 40), Image.Resampling.BICUBIC).save(to, quality=97, subsampling=0)
    else:
        shutil.copy(root / path, to)


@pytest.fixture
def shop(tmp_path):
    build(root := new_project(tmp_path / "shop"), "pack")
    return root


@pytest.mark.parametrize("images", ["photos", "photos/table.csv", "../elsewhere"])
def test_filed_photos_are_packed_and_change_nothing_else(tmp_path, images):
    root = new_project(tmp_path / "shop")
    if images.endswith(".csv"):
        write_table(root)
    elif images != "photos":
        (root / "photos").rename(root / images)
    build(configure(root, images=images), "pack")
    folder = (root / images).parent if images.endswith(".csv") else root / images
    before, files = manifest(root), contents(folder)

    first = file(root, 3, 50, "confirm,{},label3")
    second = file(root, 4, 50, "confirm,{},label4")
    assert file(root, 3, 50, "confirm,{},label3") == first != second
    assert build(root, "pack") == ["index", "pack"]
    after = manifest(root)
    assert after.keys() - before.keys() == {first, second}
    assert all(row.items() <= after[path].items() for path, row in before.items())
    row = after[first]
    assert (row["label"], row["status"], row["source"]) == ("label3", "used", "confirmed")
    assert row["split"] == before["label3/0.png"]["split"]
    assert contents(folder) == files
    assert (root / first).read_bytes() == (tmp_path / "new/3-50/IMG.png").read_bytes()

    moved = shutil.move(root, tmp_path / "moved")
    assert build(moved, "pack") == []
    assert build(moved, "pack", fresh=True) == ["pack"]


def test_the_catalogue_has_a_filed_photo_before_any_run(shop):
    state = LabelledImages(shop).state()
    path = file(shop, 3, 50, "confirm,{},label3")
    images = LabelledImages(shop)
    [entry] = [entry for entry in images.labelled if entry.filed]
    assert (entry.label, entry.path_from(images.root)) == ("label3", str(shop / path))
    assert images.state() != state


def test_a_models_label_is_never_scored_and_never_overrides_a_persons(shop):
    by_split = {e.split: e.label for e in indexed(shop).values()}
    paths = {s: file(shop, 90, n, f"assign,{{}},{by_split[s]}") for n, s in enumerate(by_split)}
    later = file(shop, 91, 0, "assign,{},label1", "confirm,{},label2")
    earlier = file(shop, 92, 0, "confirm,{},label2", "assign,{},label1")
    refused = file(shop, 93, 0, "assign,{},label1", "differ,{},label1")
    build(shop, "pack")
    rows = manifest(shop)
    assert paths.keys() == {"train", "val", "test"}
    for split, path in paths.items():
        found = [rows[path][name] for name in ("split", "status", "source", "scored")]
        assert found == [split, "used", "model-labelled", "false"]
    for path in (later, earlier):
        assert (rows[path]["label"], rows[path]["source"]) == ("label2", "confirmed")
    assert refused not in rows


def test_an_undone_photo_is_no_loss_and_only_a_discarded_copy_is_deleted(shop, said):
    correct(shop)
    before = indexed(shop)
    kept = file(shop, 89, 0)
    assert build(shop, "index") == []
    paths = [file(shop, 90, n, "confirm,{},label3") for n in range(20)]
    build(shop, "pack")
    (shop / "config/corrections.csv").unlink()
    correct(shop, f"confirm,{paths[0]},label3")
    for path in (*paths, "../photos/label0/0.png"):
        Project.open(shop).filed.discard(path)
    assert indexed(shop).keys() == {*before, paths[0]}
    assert {f"filed/{copy.name}" for copy in shop.glob("filed/*")} == {kept, paths[0]}
    assert not [line for line in said if "lacks" in line]


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("is_saved_again", [False, True])
def test_the_shops_copy_takes_over_and_names_the_product(shop, said, has_run, is_saved_again):
    label = new_label(first := file(shop, 90, 0))
    correct(shop, f"confirm,{first},{label}", f"name,{label},Trail jacket")
    second = file(shop, 90, 1, f"confirm,{{}},{label}")
    if has_run:
        build(shop, "pack")
        split = manifest(shop)[first]["split"]
    import_photo(shop, first, "SKU-9/front.jpg", is_saved_again=is_saved_again)
    for _ in range(2):
        build(shop, "index", fresh=True)
        build(shop, "pack")
        rows = manifest(shop)
        assert {p for p, row in rows.items() if row["label"] == "SKU-9"} == {
            "SKU-9/front.jpg",
            second,
        }
        assert first not in rows
        assert not has_run or rows[second]["split"] == rows["SKU-9/front.jpg"]["split"] == split
    assert not [line for line in said if "retired" in line or "duplicate" in line]

    (shop / "photos/SKU-9/front.jpg").unlink()
    entries = indexed(shop)
    assert first not in entries  # the shop has dropped it
    assert entries[second].label == "SKU-9"
    correct(shop, f"confirm,{first},label2")
    assert indexed(shop)[first].label == "label2"


def test_an_import_gets_no_photo_scored_and_filing_a_shops_photo_changes_nothing(shop):
    before = indexed(shop)
    own, other = [e for e in before.values() if e.split == "test"][:2]
    for entry, row in (own, f"assign,{{}},{own.label}"), (other, "confirm,{},new-0000000a"):
        correct(shop, row.format(Project.open(shop).filed.add(shop / "photos" / entry.file)))
    started = file(shop, 91, 0, "confirm,{},new-0000000a")
    for number, action in enumerate(["assign", "confirm"]):
        path = file(shop, 90, number, f"{action},{{}},{own.label}")
        import_photo(shop, path, f"{own.label}/{action}.png", is_saved_again=False)
    for _ in range(2):
        build(shop, "index", fresh=True)
        after = indexed(shop)
        assert all(after[path] == entry for path, entry in before.items())
        assert after[started].label == "new-0000000a"
        imported = [after[f"{own.label}/{action}.png"] for action in ("assign", "confirm")]
        assert [(e.source, e.scored) for e in imported] == [("model-labelled", False), ("", False)]


def test_a_photo_that_the_data_has_without_a_label_is_labelled_where_it_lies(shop):
    photo(shop / "photos/unsorted/a.png", 90, 0)
    path = file(shop, 90, 0, "confirm,{},label3")
    entries = indexed(shop)
    assert path not in entries
    assert entries["unsorted/a.png"].label == "label3"


def test_a_filed_photo_gets_its_products_columns_a_name_and_a_colour(shop):
    write_table(shop)
    plain = file(shop, 0, 50, "assign,{},label0")
    one_colour = file(shop, 1, 50, "confirm,{},label1", "name,label1,Not the shop's")
    rows = "confirm,{},new-0000000a", "colour,{},RED", "name,new-0000000a,'=Trail jacket"
    started = file(shop, 90, 0, *rows)
    entries = indexed(shop)
    assert entries[plain].columns == {"Title": "The label0", "brand": "Acme"}
    assert entries[one_colour].columns == {"Title": "The label1", "price": "9", "brand": "Acme"}
    assert entries[started].columns == {"Title": "=Trail jacket", "Colour": "Red"}


def test_a_lost_or_altered_copy_is_reported_and_taken_in_when_it_is_back(shop):
    lost, altered = (file(shop, 3, n, "confirm,{},label3") for n in (50, 51))
    build(shop, "pack")
    (shop / lost).unlink()
    photo(shop / altered, 77)
    entries = indexed(shop)
    assert [entries[path].status for path in (lost, altered)] == ["missing", "unreadable"]
    assert "dvc pull" in entries[lost].reason
    file(shop, 3, 50), file(shop, 3, 51)
    assert "index" in make_plan(Project.open(shop)).due
    assert all(entry.used for entry in indexed(shop).values())


def test_nothing_but_an_image_is_filed_and_never_among_the_users_images(shop, tmp_path):
    (tmp_path / "notes.jpg").write_text("no image")
    for name in ("notes.jpg", "gone.jpg"):
        with pytest.raises(PipelineError, match=f"{name} cannot be filed"):
            filed_path(tmp_path / name)
    (shop / "photos").rename(shop / "filed")
    with pytest.raises(PipelineError, match="your images are there"):
        file(configure(shop, images="filed"), 3, 50)
