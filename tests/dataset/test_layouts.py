import gzip
import os
import struct
import unicodedata

import h5py
import numpy as np
import openpyxl
import pytest
from support import build, manifest, new_project, photo, pixels

from pipeline_alex import PipelineError
from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.index import build_index
from pipeline_alex.dataset.scan import DatasetScan
from pipeline_alex.packing.packed import Packed
from pipeline_alex.packing.theano import write_theano_batches
from pipeline_alex.tasks import task_named


def photos(root, *names):
    for number, name in enumerate(names):
        photo(root / name, number)


def read(images, task="classify", **settings):
    entries = DatasetScan(
        images, IndexSettings(**settings), task_named(task).label_kind
    ).parsed.entries
    return {entry.path: (entry.label, entry.split) for entry in entries if entry.used}


def statuses(images):
    catalogue = build_index(
        DatasetScan(images, IndexSettings(), "class"), task_named("classify"), 0, None
    )
    return {entry.path: entry.status for entry in catalogue.entries}


@pytest.mark.parametrize(
    "expected",
    [
        {"007/a.jpg": ("007", ""), "7/a.jpg": ("7", "")},
        {"men/tops/x/a.jpg": ("men/tops/x", ""), "hat/a": ("hat", "")},
        {
            "train/a/1.jpg": ("a", "train"),
            "Valid/b/1.jpg": ("b", "val"),
            "TEST/a/1.jpg": ("a", "test"),
        },
        {"zip/train/a/1.jpg": ("a", "train"), "zip/validation/b/1.jpg": ("b", "val")},
        {"a/train/1.jpg": ("a", "train"), "b/test/1.jpg": ("b", "test")},
        {"bus/1.jpg": ("bus", ""), "train/1.jpg": ("train", "")},
        {'it\'s {a} b/"1".jpg': ("it's {a} b", ""), "cafe\u0301/1.jpg": ("caf\xe9", "")},
    ],
)
def test_folders_are_labels_and_splits(tmp_path, expected):
    photos(tmp_path, *expected)
    assert read(tmp_path) == expected


def test_label_depth_labels_by_the_top_folder(tmp_path):
    photos(tmp_path, "cat/2019/a.jpg", "cat/b.jpg", "dog/c.jpg")
    assert {label for label, _ in read(tmp_path, label_depth=1).values()} == {"cat", "dog"}


def test_junk_is_listed_and_never_becomes_a_class(tmp_path):
    photos(tmp_path, "a/1.jpg", "b/1.jpg", ".ipynb_checkpoints/1.jpg", "__MACOSX/a/1.jpg", "x.jpg")
    for name in ("a/.DS_Store", "a/Thumbs.db", "a/._1.jpg", "notes.txt", "b/page.jpg"):
        (tmp_path / name).write_text("text")
    (tmp_path / "b/empty.jpg").touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "a/self").symlink_to(tmp_path / "a/self")
    (tmp_path / "b/gone.jpg").symlink_to(tmp_path / "nowhere")
    os.mkfifo(tmp_path / "a/pipe.jpg")
    junk = [".ipynb_checkpoints/", "__MACOSX/", "a/.DS_Store", "a/Thumbs.db", "a/._1.jpg"]
    assert statuses(tmp_path) == {
        **dict.fromkeys(["a/1.jpg", "b/1.jpg"], "used"),
        **dict.fromkeys([*junk, "notes.txt", "a/loop/", "a/self", "a/pipe.jpg"], "ignored"),
        "x.jpg": "unlabelled",
        "b/page.jpg": "unreadable",
        "b/empty.jpg": "empty",
        "b/gone.jpg": "missing",
    }


TABLE = {"in/a b.jpg": ("007", "train"), "in/é.jpg": ("NA", "val")}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("path,label,split\nin/a b.jpg,007,train\nin/é.jpg,NA,val\n", "utf-8"),
        ("File Name;Class;SPLIT\r\nin\\a b.jpg;007;Train\r\nin\\é.jpg;NA;valid\r\n", "cp1252"),
        (
            "Stock, May\n\npath\tlabel\tsplit\n\t\t\n./in/a b.jpg\t007\ttrain\nin/é.jpg\tNA\tval",
            "utf-16",
        ),
        ('sep=,\nlabel, split, image\n"007", train, "a b"\nNA, val, E\u0301.JPG\n', "utf-8-sig"),
    ],
)
def test_a_table_is_read_as_spreadsheets_save_it(tmp_path, text, encoding):
    photos(tmp_path, *TABLE)
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    assert read(tmp_path) == TABLE


def test_names_that_look_the_same_are_the_same(tmp_path):
    photos(tmp_path, "e\u0301.jpg", "1\u202fPM.png")
    text = "path,label\n\xe9.jpg,a\xa0b\n1\u202fPM.png,a b\n"
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    assert read(tmp_path / "t.csv") == {"e\u0301.jpg": ("a b", ""), "1\u202fPM.png": ("a b", "")}


def test_tables_named_after_splits_look_in_their_own_folders(tmp_path):
    photos(tmp_path, "train/1.jpg", "test/1.jpg")
    for split in ("train", "test"):
        (tmp_path / f"{split}.csv").write_text("file,label\n1.jpg,x\n")
    assert read(tmp_path) == {"train/1.jpg": ("x", "train"), "test/1.jpg": ("x", "test")}


def test_a_workbook_gives_numbers_as_it_shows_them(tmp_path):
    photos(tmp_path, *TABLE)
    book = openpyxl.Workbook()
    for row in (
        ["Stock"],
        [],
        ["Path", "Item", "Split"],
        ["in/a b.jpg", 7, "train"],
        ["in/é.jpg", "NA", "val"],
    ):
        book.active.append(row)
    book.active["B4"].number_format = "000"
    book.save(tmp_path / "stock.xlsx")
    assert read(tmp_path / "stock.xlsx") == TABLE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,kind\nsmith,x", "No column of .* names the files"),
        ("path,label,class\na.jpg,x,y", "both 'label' and 'class'"),
        ("path,label\na.jpg,red, large", "line 2 has more cells"),
        ("path,label,split\na.jpg,x,spare", "line 2: 'spare' is not a split"),
        ('path,label\na.jpg,"x\nb.jpg,y\nc.jpg,z\n', "stray quote"),
        ("path,label\na.jpg,x\0y", "NUL bytes"),
        ("path,p,q,r\na.jpg,o,1,0\nb.jpg,0,0,1\nc.jpg,0,1,0", "line 2: 'o' in 'p' is neither"),
        ("path,label,role\na.jpg,x,query\nb.jpg,x,galery", "line 3: 'galery' is not a role"),
        ("a,b\na.jpg,", "line 2 has only half"),
    ],
)
def test_an_ambiguous_table_is_refused_by_line(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(PipelineError, match=message):
        read(tmp_path / "t.csv")


def test_unusual_headers_can_be_named_and_unlisted_images_are_reported(tmp_path):
    photos(tmp_path, "a.jpg", "b.jpg")
    (tmp_path / "t.csv").write_text("path,label,sku\na.jpg,x,9\nc.jpg,y,8\n")
    assert read(tmp_path, columns={"label": "SKU"})["a.jpg"] == ("9", "")
    expected = {"a.jpg": "used", "b.jpg": "unlabelled", "c.jpg": "missing", "t.csv": "ignored"}
    assert statuses(tmp_path) == expected


def test_folders_come_before_a_partial_table_unless_the_setting_says_otherwise(tmp_path):
    photos(tmp_path, "a/1.jpg", "b/1.jpg")
    (tmp_path / "t.csv").write_text("path,label\na/1.jpg,x\n")
    assert read(tmp_path) == {"a/1.jpg": ("a", ""), "b/1.jpg": ("b", "")}
    assert read(tmp_path, layout="table") == {"a/1.jpg": ("x", "")}


def test_pairs_that_share_an_image_form_one_item(tmp_path):
    photos(tmp_path, *(f"{n}.jpg" for n in range(6)))
    (tmp_path / "t.csv").write_text("A,B\n0.jpg,1.jpg\n4.jpg,5.jpg\n2.jpg,1.jpg\n2.jpg,3.jpg\n")
    entries = DatasetScan(tmp_path, IndexSettings(), "item").parsed.entries
    found = sorted((entry.file[0], entry.label[0], entry.role) for entry in entries)
    assert list(map("".join, found)) == ["00A", "10B", "20A", "30B", "44A", "54B"]


def test_list_files_allow_spaces_and_extra_columns(tmp_path):
    photos(tmp_path, "train/my 2 cats.jpg", "b.jpg.jpg", "raw file")
    (tmp_path / "train.txt").write_text("my 2 cats.jpg 3 0.5 17\n\nraw file 4\n")
    (tmp_path / "val.txt").write_text("b.jpg.jpg\t03\r\n")
    expected = {"train/my 2 cats.jpg": ("3", "train"), "raw file": ("4", "train")}
    assert read(tmp_path) == expected | {"b.jpg.jpg": ("03", "val")}


def test_a_pattern_finds_item_and_variant_in_a_name(tmp_path):
    photos(tmp_path, "0111565001.jpg", "logo.jpg")
    settings = IndexSettings(pattern=r"^(?P<item>\d{7})(?P<variant>\d{3})")
    found = [
        (e.label, e.variant, e.status)
        for e in DatasetScan(tmp_path, settings, "item").parsed.entries
    ]
    assert found == [("0111565", "001", "used"), ("", "", "unlabelled")]


def test_both_unicode_forms_of_a_folder_are_one_label(tmp_path):
    forms = [unicodedata.normalize(form, "é") for form in ("NFC", "NFD")]
    photos(tmp_path, f"train/{forms[0]}/1.jpg", f"val/{forms[1]}/2.jpg", "train/b/3.jpg")
    assert {label for label, _ in read(tmp_path).values()} == {"é", "b"}


def packed_images(root):
    data = Packed(root / "results/pack")
    return {
        path: (data.names[label], data[split].image(row))
        for split in ("train", "val", "test")
        for row, (path, label) in enumerate(zip(data[split].paths, data[split].labels, strict=True))
    }


def test_idx_files_are_packed_pixel_for_pixel(tmp_path):
    (folder := tmp_path / "idx").mkdir()
    grey = np.random.default_rng(0).integers(0, 256, (40, 16, 16), np.uint8)
    for name, rows, opener, suffix in (
        ("train", grey[:30], gzip.open, ".gz"),
        ("t10k", grey[30:], open, ""),
    ):
        with opener(folder / f"{name}-images-idx3-ubyte{suffix}", "wb") as file:
            file.write(struct.pack(">4I", 0x803, *rows.shape) + rows.tobytes())
        with opener(folder / f"{name}-labels-idx1-ubyte{suffix}", "wb") as file:
            file.write(
                struct.pack(">2I", 0x801, len(rows)) + bytes(n % 2 for n in range(len(rows)))
            )
    build(root := new_project(tmp_path / "p", "classify", folder), "pack")
    label, image = packed_images(root)["t10k-images-idx3-ubyte#3"]
    assert label == "1"
    assert (image == grey[33, ..., None]).all()
    assert manifest(root)["t10k-images-idx3-ubyte#3"]["split"] == "test"
    (folder / "t10k-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 10, 16, 16))
    with pytest.raises(PipelineError, match="cut short"):
        build(root, "pack")


@pytest.mark.parametrize(("name", "options"), [("data", {}), ("data_0", {"compression": "gzip"})])
def test_old_batches_are_read_with_their_labels(tmp_path, name, options):
    images = np.stack([pixels(n % 3, n, (16, 16)) for n in range(24)])
    for path, rows in (
        ("train/0000", images[:8]),
        ("train/0001", images[8:16]),
        ("val/0000", images[16:]),
    ):
        (tmp_path / "old" / path).parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(tmp_path / "old" / f"{path}.hkl", "w") as file:
            file.create_dataset(name, data=rows.transpose(3, 1, 2, 0), **options)
    np.save(tmp_path / "old/train_labels.npy", np.arange(16) % 3)
    np.save(tmp_path / "old/val_labels.npy", np.arange(16, 25) % 3)  # one more than its images
    build(root := new_project(tmp_path / "p", "classify", tmp_path / "old"), "pack")
    found = packed_images(root)
    assert len(found) == 24
    assert found["train/0001.hkl#2"][0] == "1"
    assert (found["train/0001.hkl#2"][1] == images[10]).all()
    np.save(tmp_path / "old/val_labels.npy", np.array([{}], object))
    with pytest.raises(PipelineError, match="not a plain array"):
        build(root, "pack")


@pytest.mark.parametrize("task", ["match", "classify"])
def test_exported_batches_are_equal_and_read_back(finished, tmp_path, task):
    import hickle

    root = finished[task]
    write_theano_batches(
        Packed(root / "results/pack"),
        task_named(task),
        root / "results/mean/img_mean.npy",
        tmp_path / "old",
        3,
    )
    assert (tmp_path / "old/train" / ("0000A.hkl" if task == "match" else "0000.hkl")).exists()
    assert {hickle.load(path).shape for path in tmp_path.glob("old/*/*.hkl")} == {(3, 16, 16, 3)}
    build(again := new_project(tmp_path / "p", task, tmp_path / "old"), "pack")
    names = Packed(root / "results/pack").names
    before = {(label, image.tobytes()) for label, image in packed_images(root).values()}
    after = {(names[int(label)], image.tobytes()) for label, image in packed_images(again).values()}
    assert after <= before
    assert len(after) >= len(before) - 12
