"""`review filed.csv`. A photo's name gives its product away to the tests alone."""

import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageOps
from support import (
    build,
    contents,
    correct,
    manifest,
    model_of,
    photo,
    pixels,
    proposals,
    table,
    truth_of,
)

from pipeline_alex import Catalogue, PipelineError
from pipeline_alex.dataset.filed import filed_path
from pipeline_alex.review.answering import AlreadyAnswered
from pipeline_alex.review.assigned import read_assigned
from pipeline_alex.review.typed import best_matches, searchable
from pipeline_alex.serving.labelled import LabelledImages
from pipeline_alex.workspace import Project


def next_of(review, skipped=()):
    return next(iter(review.remaining(skipped, None).next), None)


def truthfully(review, asked):
    shown = [truth_of(picture.path) for picture in asked.question.pictures]
    reply = {"taken_out": [number for number, item in enumerate(shown) if item != shown[0]]}
    if shown and shown[0] < 200:
        reply["product"] = f"{shown[0]:03}"
    elif shown:
        reply["new_product"] = {"name": f"Hat {shown[0]}"}
    return review.answer(asked.key, **reply)


def finish(review, answer=truthfully):
    questions = []
    while asked := next_of(review):
        answer(review, asked)
        questions.append(asked)
    return questions


def filed_in(root):
    """The catalogue's entry for each of the week's photos that it has."""
    entries = {entry.filed: entry for entry in LabelledImages(root).labelled}
    paths = {f"new/{p.name}": filed_path(p) for p in root.glob("new/*")}
    return {name: entries[path] for name, path in paths.items() if path in entries}


def decided(root, decision):
    return {row["path"] for row in table(root / "filed.csv") if row["decision"] == decision}


def test_every_photo_is_filed_and_each_new_product_comes_out_as_one(filing, week):
    originals, review = contents(week / "new"), filing()
    questions = finish(review)
    filed = filed_in(week)
    assert len(filed) == 32
    assert all(e.label == f"{truth_of(p):03}" for p, e in filed.items() if truth_of(p) < 200)
    new = {(truth_of(p), e.label, e.columns["name"]) for p, e in filed.items() if truth_of(p) > 99}
    assert sorted(name for *_, name in new) == [f"Hat {item}" for item in range(200, 204)]
    assert len({label for _, label, _ in new}) == 4
    assert len(questions) <= 0.6 * 32

    seen = {picture.path for asked in questions for picture in asked.question.pictures}
    unseen = {path for path, entry in filed.items() if entry.source == "model-labelled"}
    assert set() < unseen == filed.keys() - seen <= decided(week, "known")
    assert "right in 8 of 8 spot checks" in review.summary()
    assert contents(week / "new") == originals
    [later] = Catalogue(model_of(week)).assign(photo(week / "later.png", 201, 9))
    assert later.label == filed["new/201x0.png"].label
    build(week, "pack")
    assert {manifest(week)[filed[path].path]["scored"] for path in unseen} == {"false"}


def test_a_product_that_was_just_started_is_offered_first_for_its_other_photos(filing):
    review = filing()
    while (asked := next_of(review)).question.is_spot_check or len(asked.photos) < 2:
        truthfully(review, asked)
    item, others = truth_of(asked.question.about[0]), range(1, len(asked.photos))
    new_product = {"name": "Sun hat", "sku": "SH-1"}
    review.answer(asked.key, new_product=new_product, taken_out=others, colours={0: "red", 1: "x"})
    [entry] = [entry for entry in filed_in(Path()).values() if entry.label == "SH-1"]
    assert entry.columns["colour"] == "Red"
    review = filing()  # started again
    while truth_of((asked := next_of(review)).question.about[0]) != item:
        truthfully(review, asked)
    assert (asked.products[0].label, asked.products[0].name) == ("SH-1", "Sun hat")
    assert [one.label for one in review.suggestions(asked.key, "HAT sun")] == ["SH-1"]
    for taken in ({"name": "<b>coat</b> 7"}, {"name": "Cap", "sku": "sh-1"}):
        with pytest.raises(PipelineError, match="already a product"):
            review.answer(asked.key, new_product=taken)


def test_a_product_that_had_no_photo_keeps_its_label_and_name(filing, week):
    with (week / "photos/products.csv").open("a") as file:
        file.write("\n,900,Red,Bare coat")
    asked = next_of(review := filing())
    [found] = review.suggestions(asked.key, "bare")
    review.answer(asked.key, product=found.label)
    assert {(e.label, e.columns["name"]) for e in filed_in(week).values()} == {("900", "Bare coat")}
    assert "started 0 new products" in review.summary()


def test_a_filed_photo_is_compared_without_its_margin_even_once_the_shop_has_it(week):
    inner = ImageOps.expand(Image.fromarray(pixels(300, size=(48, 48))), 16, (120, 120, 120))
    (padded := ImageOps.expand(inner, 9, "white")).save("padded.png")
    correct(week, f"confirm,{Project.open().filed.add(Path('padded.png'))},300")

    def border_in_catalogue():
        index = Catalogue(model_of(week)).index
        [row] = [n for n, entry in enumerate(index.entries) if entry.label == "300"]
        return index.items.photos.appearance["backdrop"][row].max()

    assert border_in_catalogue() < 180
    build(week, "pack")
    Path("photos").rename("away")  # as in a clone that has only the batches
    assert border_in_catalogue() < 180
    Path("away").rename("photos")
    padded.save("photos/shop.jpg", quality=97, subsampling=0)
    with Path("photos/products.csv").open("a") as file:
        file.write("\nshop.jpg,300,Red,Coat")
    assert border_in_catalogue() < 180


def test_when_the_spot_checks_go_badly_no_photo_is_filed_unseen(filing, week):
    def every_third_is_wrong(review, asked):
        if asked.question.is_spot_check and not truth_of(asked.question.about[0]) % 3:
            return review.answer(asked.key, product="089")
        return truthfully(review, asked)

    finish(review := filing(), every_third_is_wrong)
    known = decided(week, "known")
    right = sum(bool(truth_of(path) % 3) for path in known)
    assert f"right in {right} of {len(known)} spot checks" in review.summary()
    assert [entry.source for entry in filed_in(week).values()] == ["confirmed"] * 32


def test_a_skipped_spot_check_keeps_the_known_photos_out(filing):
    review = filing()
    skipped = [next_of(review).key]
    while asked := next_of(review, skipped):
        assert asked.photos
        truthfully(review, asked)
    assert "Still open" in review.summary()


def test_a_restart_loses_nothing_and_an_undo_leaves_nothing(filing, week):
    review = filing()
    declined = review.answer((first := next_of(review)).key)
    answer = truthfully(review, second := next_of(review))
    waiting, review = next_of(review), filing()
    assert next_of(review) == waiting
    assert "right in 1 of 2" in review.summary()
    with pytest.raises(AlreadyAnswered):
        review.answer(first.key, product="000")
    build(week, "pack")
    assert list(filed_in(week)) == second.question.about[:1]
    assert [review.undo(one.id) for one in (answer, declined)] == [second.key, first.key]
    build(week, "index")
    assert next_of(review) == first
    assert list(week.glob("filed/*")) == []


def test_the_table_may_be_saved_by_a_spreadsheet_and_moved_with_its_photos(filing, week, said):
    expected = [asked.key for asked in finish(filing())]
    (week / "config/corrections.csv").unlink()
    text = (week / "filed.csv").read_text().replace(",00", ",").replace(",", ";")
    (moved := week.parent / "moved").mkdir()
    (moved / "f.csv").write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    shutil.move(week / "new", moved)
    assert [asked.key for asked in finish(filing(moved / "f.csv"))] == expected
    assert not any("no longer" in message for message in said)


def test_a_photo_that_has_changed_or_gone_is_never_filed_unseen(filing, week, said):
    replaced, gone, *_ = sorted(decided(week, "known"))
    photo(week / replaced, 50, 7)
    (week / gone).unlink()
    review = filing()
    assert [sum(path in message for message in said) for path in (replaced, gone)] == [1, 1]
    asked = next_of(review)
    kept = (path := week / asked.question.about[0]).read_bytes()
    photo(path, 51, 7)
    with pytest.raises(PipelineError, match="has changed since review began"):
        truthfully(review, asked)
    assert not (week / "filed").exists()
    path.write_bytes(kept)
    [about] = [asked for asked in finish(review) if replaced in asked.question.about]
    assert about.products[0].label == "050"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "does not exist"),
        ("path,label,confidence\na.png,1,1\n", "path, label and decision"),
        ("path,label,decision\na.png,1,maybe\n", "line 2: the decision 'maybe'"),
        ("path,label,decision\na.png,1,new\n", "1 photo of 1 cannot be found, such as a.png"),
    ],
)
def test_a_table_that_cannot_be_used_is_explained(cli, project, monkeypatch, text, message):
    monkeypatch.chdir(project)
    if text:
        Path("f.csv").write_text(text)
    assert message in cli("review", "f.csv", "--port", 0, code=1).err


def test_a_name_is_found_however_its_accents_are_encoded(tmp_path):
    file = photo(tmp_path / "\u00e9.png")
    (tmp_path / "f.csv").write_bytes("path,label,decision\ne\u0301.png,1,new".encode())
    assert read_assigned(tmp_path / "f.csv")[0].file.samefile(file)


def test_propose_decides_and_names_as_assign_does(week):
    shutil.copytree(week / "new", week / "photos/new")
    build(week, "propose")
    proposed = {row["path"]: row for row in proposals(week, "unlabelled")}
    rows = table(week / "filed.csv")
    assert {"known", "new"} <= {row["decision"] for row in rows}
    for row in rows:
        assert proposed[row["path"]]["decision"] == row["decision"]
        if row["decision"] != "unsure":
            assert proposed[row["path"]]["label"] == (row["new_name"] or row["label"])


def test_a_product_is_found_by_its_words_or_by_a_variants_sku():
    names = {"MH01": "Chaz Hoodie", "MH010": "Café hoodie", "X": "Hoodie"}
    among = searchable(names, names)
    assert best_matches("hoodie", among, 2) == ["X", "MH010"]
    assert best_matches("mh01", among, 9) == ["MH01", "MH010"]
    assert best_matches("MH01-XS-Black", among, 9) == ["MH01"]
    assert best_matches("hood CAFÉ", among, 9) == best_matches("cafe", among, 9) == ["MH010"]
