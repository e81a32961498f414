"""Small data sets as people publish and export them. Each is an example of a kind."""

import tarfile
from collections import Counter
from pathlib import Path

import pytest

from pipeline_alex import PipelineError
from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.index import build_index
from pipeline_alex.dataset.scan import DatasetScan
from pipeline_alex.dataset.tags import column_of, tags_of
from pipeline_alex.project.inspection import inspect_images
from pipeline_alex.tasks import task_named

CLOTHES = {"hat", "shoe", "skirt"}
# The task; the images in use; their labels or how many; the given splits; the unlabelled images.
CASES = {
    "akeneo-export": ("match", 16, 8, {}, 0),
    "articles-beside-sales": ("tag", 24, 13, {}, 0),
    "attribute-vectors": ("tag", 18, {"plain", "dotted", "rib knit"}, {"val": 3, "test": 3}, 0),
    "bigcommerce-export": ("match", 16, 8, {}, 0),
    "etsy-listings": ("match", 16, 8, {}, 0),
    "label-studio-choices": ("tag", 21, {"stripes", "pocket", "hood"}, {}, 0),
    "label-studio-json": ("classify", 15, {"Hat", "Coat", "Bag"}, {}, 0),
    "listings-by-image-id": ("match", 16, 8, {}, 0),
    "listings-by-image-id/": ("classify", 16, {"HAT", "COAT", "BAG"}, {}, 0),
    "merchant-feed": ("match", 36, 10, {}, 0),
    "prestashop-export": ("match", 16, 8, {}, 0),
    "shared-size-chart": ("classify", 16, {"Hat", "Coat", "Bag"}, {}, 0),
    "styles-stray-commas": ("tag", 24, 19, {}, 0),
    "voc-class-lists": ("tag", 18, {"hat", "coat", "bag"}, {}, 0),
    "voc-class-lists/": ("classify", 18, {"hat", "coat", "bag"}, {}, 0),
    "woocommerce-german": ("match", 24, 12, {}, 0),
    "woocommerce-german/": ("classify", 24, {"Hüte", "Mäntel", "Taschen"}, {}, 0),
    "wordpress-thumbnails": ("match", 16, 8, {}, 0),
    "yes-or-blank-column": ("tag", 26, {"No Finding", "Dent", "Scratch", "Rust"}, {"val": 6}, 0),
    "yolo-labels": ("classify", 18, {"hat", "coat", "bag"}, {"val": 3, "test": 3}, 0),
    "description-with-line-breaks": ("match", 16, 8, {}, 0),
    "fastai-is-valid": ("classify", 24, CLOTHES, {"val": 9}, 0),
    "flat-val-with-table": ("classify", 18, CLOTHES, {"val": 6}, 0),
    "fold-folders": ("classify", 24, {"hat", "shoe"}, {"val": 8, "test": 8}, 0),
    "kaggle-train-images": ("classify", 15, {"0", "1", "2"}, {}, 4),
    "label-spellings": ("classify", 24, 2, {}, 0),
    "label-studio-export": ("classify", 15, CLOTHES, {}, 0),
    "list-labels-with-spaces": (
        "classify",
        15,
        {"polo shirt", "polo dress", "rain coat"},
        {"val": 3},
        0,
    ),
    "look-alike-prints": ("match", 16, 8, {}, 0),
    "market-names": ("match", 24, 12, {"test": 8}, 0),
    "oml-table": ("match", 20, 10, {"val": 6}, 0),
    "placeholder-labels": ("match", 16, 8, {}, 8),
    "ppm-mixed": ("classify", 12, CLOTHES, {}, 0),
    "prefixed-split-folders": ("classify", 18, CLOTHES, {"test": 6}, 3),
    "roboflow-one-hot": ("classify", 18, CLOTHES, {"val": 3, "test": 3}, 0),
    "shopify-export": ("match", 16, 8, {}, 0),
    "sop-lists": ("match", 24, 12, {"test": 8}, 0),
    "test-placeholder-class": ("classify", 15, CLOTHES, {}, 4),
}
SETTINGS = {
    "market-names": {"pattern": r"^(?P<item>\d+)_c"},
}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    with tarfile.open(Path(__file__).with_name("layouts.tar.xz")) as archive:
        archive.extractall(root := tmp_path_factory.mktemp("published"), filter="data")
    return root


@pytest.mark.parametrize("name", CASES)
def test_it_is_read_as_its_publisher_meant(published, name):
    task, images, labels, given, unlabelled = CASES[name]
    task = task_named(task)
    scan = DatasetScan(published / name, IndexSettings(**SETTINGS.get(name, {})), task.label_kind)
    before = {e.path: e.split for e in scan.parsed.entries if e.used and e.split in given}
    assert Counter(before.values()) == given
    index = build_index(scan, task, 0, None)
    used = [entry for entry in index.entries if entry.used]
    found = {name for entry in used for name in task.names_in(entry.label)}
    assert (len(used), len(found) if isinstance(labels, int) else found) == (images, labels)
    assert {e.path: e.split for e in used if e.split in given} == before
    assert len(index.unlabelled()) == unlabelled


def test_a_shop_s_own_flags_are_no_tags(published):
    entries = DatasetScan(published / "prestashop-export", IndexSettings(), "tag").parsed.entries
    columns = {column_of(tag) for entry in entries for tag in tags_of(entry.label)}
    assert columns == {"category", "Tags", "Manufacturer", "Material"}


def test_inspect_says_which_columns_were_read_with_examples(published):
    said = "\n".join(inspect_images(published / "sop-lists", "match", []))
    assert "Ebay_train.txt names 16 images: path from 'path'; label from 'class_id'" in said
    assert ", split train" in said


def test_plain_shirts_with_other_prints_are_no_duplicates(published):
    said = "\n".join(inspect_images(published / "look-alike-prints", "match", []))
    assert "near duplicate" not in said
    assert "would stop" not in said


def test_a_test_split_of_copies_is_called_that(published):
    said = inspect_images(published / "test-all-copies", "classify", [])[-1]
    assert "is a copy of a training image" in said


def test_a_header_that_the_table_lacks_is_an_error(published):
    settings = IndexSettings(columns={"split": "is_vaild"})
    with pytest.raises(PipelineError, match=r"index\.columns\.split is 'is_vaild'.*is_valid"):
        DatasetScan(published / "fastai-is-valid", settings, "class").parsed  # noqa: B018
