import io
import json
import shutil
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from support import (
    build,
    correct,
    model_of,
    new_project,
    photo,
    pixels,
    stored,
    table,
    write_images,
)

import pipeline_alex
from pipeline_alex import Catalogue, PipelineError
from pipeline_alex.serving.queries import image_queries


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """With enough items in val to fit probabilities on."""
    root = tmp_path_factory.mktemp("larger")
    images, train = write_images(root / "photos", labels=90), {"model": "linear"}
    build(new_project(root, images=images, index={"val": 0.4, "test": 0.05}, train=train), "train")
    return pipeline_alex.load(model_of(root))


@pytest.fixture
def shop(tmp_path):
    """A table of twelve products, with three photos of each."""
    rows = ["image,product,category,name"]
    for item in range(100, 112):
        for number in range(3):
            photo(tmp_path / f"shop/{item}-{number}.png", item, number)
            rows.append(
                f"{item}-{number}.png,p{item},{'Tops' if item % 2 else 'Bags'},=Name {item}"
            )
    (tmp_path / "shop/products.csv").write_text("\n".join(rows))
    return tmp_path / "shop"


def without_probabilities(root, path):
    model = stored(root)
    del model["calibration"]["assigner"]
    model["calibration"]["grouping"]["correction"] = {"neighbours": 4, "weight": 1.0, "floor": 0.0}
    torch.save(model, path)
    return path


def test_with_too_little_to_calibrate_on_only_a_copy_is_known(cli, model, finished, shop):
    few = pipeline_alex.load(model_of(finished["match"]))
    queries = [pixels(105, 77), shop / "105-0.png"]
    decisions = {
        name: [one.decision for one in Catalogue(each, shop).assign(queries)]
        for name, each in (("few", few), ("many", model))
    }
    assert decisions == {"few": ["unsure", "known"], "many": ["known", "known"]}
    assert "groups may be far off" in cli("group", shop, "--model", few.path, "--out", "g.csv").err
    assert "far off" not in cli("group", shop, "--model", model.path, "--out", "g.csv").err


def test_a_misframed_photo_is_reframed_and_an_ordinary_one_is_embedded_once(
    model, shop, monkeypatch
):
    catalogue, embedded, embed = Catalogue(model, shop), [], model.embed_pixels
    monkeypatch.setattr(model, "embed_pixels", lambda x: embedded.append(len(x)) or embed(x))
    photos = [pixels(item, 77, (96, 96)) for item in range(100, 112)]
    plain = catalogue.assign(photos)
    assert sum(one.decision == "known" for one in plain) >= 10
    assert sum(embedded) <= 12 + 2 * 3
    framed = [np.pad(photo, ((20, 30), (30, 20), (0, 0)), constant_values=255) for photo in photos]
    assert (model.embed(framed) * model.embed(photos)).sum(axis=1).mean() < 0.5
    found = catalogue.assign([io.BytesIO(as_png(photo)) for photo in framed])
    assert sum(a.label == b.label for a, b in zip(found, plain, strict=True)) >= 10


def as_png(image):
    Image.fromarray(image).save(saved := io.BytesIO(), "PNG")
    return saved.getvalue()


def test_search_gives_each_item_once_with_its_nearest_photo_and_its_columns(model, shop):
    query = pixels(105, 77)
    [found] = Catalogue(model, shop).search(query, top=50)
    assert sorted(match.label for match in found) == [f"p{item}" for item in range(100, 112)]
    assert (found[0].label, found[0].columns) == ("p105", {"category": "Tops", "name": "=Name 105"})
    scored, further = found[:10], found[10:]
    assert scored == sorted(scored, key=lambda match: (-match.probability, -match.cosine))
    assert sum(match.probability for match in scored) <= 1
    assert [(match.probability, match.score) for match in further] == [(None, 0)] * 2
    assert further[0].cosine >= further[1].cosine
    for match in found:
        own = sorted(shop.glob(f"{match.label[1:]}-*.png"))
        cosines = model.embed(own) @ model.embed(query)[0]
        assert match.path == str(own[cosines.argmax()])
        assert match.cosine == pytest.approx(cosines.max(), abs=1e-5)


def test_a_filter_hides_results_and_changes_no_probability(model, shop):
    catalogue, query = Catalogue(model, shop), pixels(105, 77)
    [everything] = catalogue.search(query, top=50)
    for category in ("Tops", "Bags"):
        [filtered] = catalogue.search(query, where={"Category": category.lower()})
        expected = [match for match in everything if match.columns["category"] == category]
        assert [(m.path, m.probability) for m in filtered] == [
            (m.path, m.probability) for m in expected
        ]
    [queries] = image_queries(model, query)
    decisions = [
        catalogue.index.answers(queries, 3, {"category": c})[0].decision for c in ("Tops", "Bags")
    ]
    assert decisions == ["known", "unsure"]
    with pytest.raises(PipelineError, match="It has: label, category, name"):
        catalogue.search(pixels(105), where={"colour": "red"})
    with pytest.raises(PipelineError, match="values include: bags, tops"):
        catalogue.search(pixels(105), where={"category": "Hats"})


def test_a_box_searches_by_that_part(model, shop):
    catalogue, both = Catalogue(model, shop), np.hstack([pixels(101, 77), pixels(108, 77)])
    assert catalogue.search(both, box=(0, 0, 24, 24))[0][0].label == "p101"
    assert catalogue.search(both, box=(24, 0, 24, 24))[0][0].label == "p108"
    with pytest.raises(PipelineError, match="lies outside"):
        catalogue.search(both, box=(99, 0, 5, 5))


def test_only_what_is_new_is_embedded_and_a_failed_update_changes_nothing(model, shop, said):
    folders = shop.parent / "folders"
    for item in range(200, 204):
        for number in range(2):
            photo(folders / f"p{item}/{number}.png", item, number)
    catalogue = Catalogue(model, folders)
    assert not catalogue.update()
    new = photo(folders / "p204/0.png", 204)
    (folders / "p200").rename(folders / "renamed")
    assert catalogue.update()
    assert [line for line in said if "embedded" in line] == [
        "embedded 8 of the catalogue's 8 images",
        "embedded 1 of the catalogue's 9 images",
    ]
    assert catalogue.labels == ["p201", "p202", "p203", "p204", "renamed"]
    [again] = catalogue.assign(new)
    assert (again.label, again.decision) == ("p204", "known")
    shutil.rmtree(folders)
    with pytest.raises(PipelineError, match="does not exist"):
        catalogue.update()
    assert len(catalogue) == 9


def test_a_projects_catalogue_has_its_corrections(model, project, monkeypatch, tmp_path):
    monkeypatch.chdir(project)
    model = pipeline_alex.load(shutil.copy(model.path, tmp_path))  # which lies in no project
    catalogue = Catalogue(model)
    corrections = "action,target,value\nmerge,label1,label2\nexclude,label3/0.png,\n"
    (project / "config/corrections.csv").write_text(corrections)
    assert catalogue.update()
    assert (len(catalogue), len(catalogue.labels)) == (71, 23)
    assert catalogue.search("photos/label1/0.png")[0][0].label == "label2"
    monkeypatch.chdir(tmp_path)
    assert len(Catalogue(model, project)) == 71
    with pytest.raises(PipelineError, match="not a project"):
        Catalogue(model)


def test_readers_get_whole_answers_while_one_updates(model, shop):
    catalogue, stop, seen = Catalogue(model, shop), threading.Event(), []

    def read():
        while not stop.is_set():
            seen.append(catalogue.search(pixels(105, 77), top=99)[0])

    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    for item in range(4):  # each sorts first, and so moves every row
        photo(shop / f"{item}.png", item)
        with (shop / "products.csv").open("a") as file:
            file.write(f"\n{item}.png,a{item},Bags,New")
        catalogue.update()
    assert all(reader.is_alive() for reader in readers)
    stop.set()
    for reader in readers:
        reader.join()
    assert {found[0].label for found in seen} == {"p105"}
    assert len(catalogue.labels) == 16


def test_a_model_without_probabilities_gets_them_from_the_catalogue(finished, shop, tmp_path, said):
    old = without_probabilities(finished["match"], tmp_path / "old.pt")
    [known] = Catalogue(old, finished["match"]).assign(pixels(5, 77))
    assert known.label == "label5"
    assert not any("overconfident" in line for line in said)  # a project has a val split
    assert Catalogue(old, shop).assign(pixels(105, 77))[0].label == "p105"
    assert any("overconfident" in line for line in said)
    for item in range(3):
        photo(tmp_path / f"single/p{item}/0.png", item)
    single = Catalogue(old, tmp_path / "single")
    best = single.search(pixels(1, 77))[0][0]
    assert (best.label, best.probability, best.score) == ("p1", None, best.cosine)
    with pytest.raises(PipelineError, match="too few items with two photos"):
        single.assign(pixels(1, 77))


def test_assign_files_known_photos_and_names_new_products(cli, model, shop, tmp_path, monkeypatch):
    # Random blocks fit some framing of another product by chance.
    monkeypatch.setattr("pipeline_alex.matching.reframing.better_framings", lambda *_: [])
    for item in (101, 102, *range(301, 307)):
        for number in (77, 78):
            photo(tmp_path / f"week/{item}-{number}.png", item, number)
    (tmp_path / "week/bad.png").write_text("no")
    printed = cli("assign", "week", "--catalogue", shop, "--model", model.path, "--out", "f.csv")
    assert "week/bad.png is left out" in printed.err
    rows = table(tmp_path / "f.csv")
    assert list(rows[0])[:6] == [
        "path",
        "label",
        "confidence",
        "decision",
        "label_2",
        "confidence_2",
    ]
    assert [row["label"] for row in rows[:4]] == ["p101", "p101", "p102", "p102"]
    assert all((row["decision"] == "new") == bool(row["new_name"]) for row in rows)
    named = [(row["path"][5:8], row["new_name"]) for row in rows if row["new_name"]]
    products, names = map(set, zip(*named, strict=True))
    assert not products & {"101", "102"}
    assert 3 <= len(products) == len(names) == len(set(named)) < len(named)  # a name for each
    library = Catalogue(model, shop).assign([row["path"] for row in rows])
    assert [float(r["confidence"]) for r in rows] == pytest.approx(
        [one.confidence for one in library], abs=1e-5
    )


def test_search_takes_many_queries_and_writes_csv_or_json(cli, model, shop, tmp_path):
    queries = [photo(tmp_path / f"{item}.png", item, 77).name for item in (101, 103)]
    common = "--catalogue", shop, "--model", model.path, "--top", 2, "--where", "category=Tops"
    cli("search", *queries, *common, "--out", "found.csv")
    rows = table(tmp_path / "found.csv")
    assert [(r["query"], r["label"], r["name"]) for r in rows[::2]] == [
        ("101.png", "p101", "'=Name 101"),
        ("103.png", "p103", "'=Name 103"),
    ]
    cli("search", *queries, *common, "--out", "found.json")
    listed = json.loads((tmp_path / "found.json").read_text())
    assert [m["path"] for one in listed for m in one["results"]] == [row["path"] for row in rows]
    printed = cli("search", queries[0], *common, "--draw", "found.png")
    assert printed.out.split("\t")[1:4] == ["p101", rows[0]["path"], "category=Tops"]
    assert Image.open("found.png").width == 600
    before = (shop / "products.csv").read_text()
    assert (
        "not an earlier output"
        in cli("search", *queries, *common, "--out", shop / "products.csv", code=1).err
    )
    assert (shop / "products.csv").read_text() == before


def test_a_second_query_never_joins_the_gallery(cli, model, shop):
    a, b = shop / "100-0.png", shop / "101-0.png"
    common = "--gallery", shop, "--model", model.path
    assert "takes one query" in cli("search", a, b, *common, code=2).err
    assert "drop --gallery" in cli("search", a, *common, "--where", "a=b", code=2).err


def test_a_gallery_is_embedded_once_however_its_places_are_listed(cli, model, tmp_path):
    for item in (400, 401, 402):
        query = photo(tmp_path / f"g/{item}/0.png", item)

    def embedded(*places):
        return cli("search", query, "--model", model.path, "--gallery", *places).err

    assert "embedded 2 of" in embedded("g/400", "g/401")
    assert "embedded" not in embedded("g/401")
    assert "embedded 1 of" in embedded("g")


def test_a_file_that_changes_and_changes_back_keeps_its_own_embedding(
    cli, model, tmp_path, monkeypatch
):
    path, stream = photo(tmp_path / "g/p/0.png", 500), type(model).stream
    for number in range(20):
        photo(tmp_path / f"g/q/{number}.png", 502, number)

    def during_a_sync(*arguments):
        photo(path, 501)
        yield from stream(*arguments)
        photo(path, 500)

    with monkeypatch.context() as patch:
        patch.setattr(type(model), "stream", during_a_sync)
        cli("search", path, "--gallery", "g", "--model", model.path)
        assert Catalogue(model, "g").labels == ["q"]
    assert cli("search", path, "--gallery", "g", "--model", model.path).out.startswith("1.0000")
    assert Catalogue(model, "g").search(path)[0][0].cosine == pytest.approx(1, abs=1e-5)


@pytest.fixture(scope="module")
def frozen(tmp_path_factory, encoders):
    views = [{"model": encoders["dino"], "layer": 1}, {"model": encoders["resnet"], "layer": 2}]
    train = {"views": views, "freeze": True, "epochs": 0}
    build(
        root := new_project(tmp_path_factory.mktemp("frozen"), pack={"size": [32, 32]}, train=train)
    )
    return root


def test_what_training_has_encoded_is_not_encoded_again(frozen, tmp_path):
    root = shutil.copytree(frozen, tmp_path / "project")
    build(root, fresh=True)
    build(root, "train", fresh=True)
    model, encoded = pipeline_alex.load(model_of(root)), []
    new = photo(root / "photos/label0/new.png", 0, 77)
    for tower in model.network.each_tower:
        tower.register_forward_hook(lambda _, given, __: encoded.append(len(given[0])))
    catalogue = Catalogue(model, root)
    assert set(encoded) == {1}  # the new photo, and the fixed image that names the cache
    paths = [new, *sorted(root.glob("photos/*/0.png"))]
    assert [found[0].cosine for found in catalogue.search(paths)] == pytest.approx(
        [1] * 25, abs=0.01
    )


@pytest.mark.parametrize("file", ["105-0.png", "copy.png", "copy.jpg"])
def test_products_that_share_a_photo_are_both_offered(model, shop, file):
    shutil.copy(shop / "105-0.png", shop / "copy.png")
    for name, quality in (("copy.jpg", 95), ("../query.jpg", 90)):
        Image.open(shop / "105-0.png").save(shop / name, quality=quality, subsampling=0)
    with (shop / "products.csv").open("a") as rows:
        rows.write(f"\n{file},twin,Sets,Twin")
    catalogue = Catalogue(model, shop)
    for filed in catalogue.assign([shop / "105-0.png", shop.parent / "query.jpg"]):
        offered = dict([(filed.label, filed.confidence), filed.runners_up[0]])
        assert offered == pytest.approx({"p105": 0.5, "twin": 0.5}, abs=0.05)
        assert filed.decision == "unsure"
    [[found]] = catalogue.search(shop / "105-0.png", where={"category": "Sets"})
    assert (found.label, found.columns["name"]) == ("twin", "Twin")


def test_a_confirmed_photo_is_served_with_its_products_columns(model, shop):
    header, *rows = (shop / "products.csv").read_text().splitlines()
    rows = [f"{row},{('front', 'back', 'side')[n % 3]}" for n, row in enumerate(rows)]
    (shop / "products.csv").write_text("\n".join([f"{header},view", *rows]))
    root = new_project(shop.parent / "project", images=shop)
    photo(shop / "loose.png", 105, 77)
    correct(root, "confirm,loose.png,p105", "relabel,100-1.png,p105", "relabel,102-1.png,apart")
    catalogue, product = Catalogue(model, root), {"category": "Tops", "name": "=Name 105"}
    for name, columns in (("loose.png", product), ("100-1.png", product | {"view": "back"})):
        best = catalogue.search(shop / name, where={"category": "Tops"})[0][0]
        assert (best.label, best.path, best.columns) == ("p105", str(shop / name), columns)
    assert catalogue.search(shop / "102-1.png")[0][0].columns == {"view": "back"}


def test_assign_points_a_classifier_to_predict(cli, finished):
    root, image = finished["classify"], finished["classify"] / "photos/label0/0.png"
    printed = cli("assign", image, "--model", model_of(root), "--out", "f.csv", code=1)
    assert "Use predict" in printed.err
    catalogue = Catalogue(model_of(root), root)
    with pytest.raises(PipelineError, match="Use predict"):
        catalogue.assign(image)
    assert catalogue.search(image)[0][0].probability is None


def test_of_queries_and_a_gallery_the_catalogue_is_the_gallery_cut_to_its_boxes(model, tmp_path):
    Image.fromarray(np.hstack([pixels(101), pixels(108)])).save(tmp_path / "both.png")
    rows = ["image,product,role,x,y,w,h", "both.png,p101,gallery,0,0,24,24"]
    rows += ["both.png,p108,gallery,24,0,24,24"]
    rows += [f"{photo(tmp_path / f'{n}.png', n, 1).name},p{n},query,0,0,24,24" for n in (101, 108)]
    (tmp_path / "products.csv").write_text("\n".join(rows))
    catalogue = Catalogue(model, tmp_path / "products.csv")
    best = catalogue.search(pixels(108))[0][0]
    assert (len(catalogue), best.label, best.path) == (2, "p108", f"{tmp_path}/both.png#24,0,24,24")
    assert best.cosine == pytest.approx(1, abs=1e-5)
