"""Each case gives its files and, for each image in use, its label, split and role."""

import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from pipeline_alex import PipelineError


def check(folder, expected, tables, others=(), kind="class", **settings):
    folder.photos(*expected, *others)
    for name, text in tables.items():
        folder.write(name, text)
    assert folder.facts("label", "split", "role", kind=kind, **settings) == expected


@pytest.mark.parametrize(
    ("expected", "others"),
    [
        ({"Training/a/1.jpg": "a train", "Testing/b/2.jpg": "b test"}, []),
        ({"cars_train/a/1.jpg": "a train", "cars_test/b/2.jpg": "b test"}, []),
        ({"train_set/train_set/a/1.jpg": "a train", "test_set/test_set/b/2.jpg": "b test"}, []),
        ({"x_train/x_train/a/1.jpg": "a train", "x_val/x_val/b/2.jpg": "b val"}, ["x_pred/3.jpg"]),
        ({"train2019/a/1.jpg": "a train", "val2019/b/2.jpg": "b val"}, ["test2019/3.jpg"]),
        (
            {
                "train/all/a/1.jpg": "a train",
                "train/all/b/2.jpg": "b train",
                "val/a/3.jpg": "a val",
                "val/b/4.jpg": "b val",
            },
            [],
        ),
        ({"batch_1/a/1.jpg": "a", "batch_2/a/2.jpg": "a", "batch_2/b/3.jpg": "b"}, []),
        (
            {"train/a/images/1.jpg": "a/images train", "train/b/images/2.jpg": "b/images train"},
            ["test/images/3.jpg"],
        ),
        ({"v1/data/train/a/1.jpg": "a train", "v1/data/val/b/2.jpg": "b val"}, ["docs/logo.jpg"]),
        ({"train/train/1.jpg": "train train", "bus/val/2.jpg": "bus val"}, []),
        (
            {
                "train_cat/1.jpg": "cat train",
                "test_cat/2.jpg": "cat test",
                "train_dog/3.jpg": "dog train",
                "test_dog/4.jpg": "dog test",
            },
            [],
        ),
        (
            {"all/all/train/a/1.jpg": "a train", "all/all/valid/b/2.jpg": "b val"},
            ["test/test/3.jpg"],
        ),
        (
            {
                "train/Hat/1.jpg": "Hat train",
                "train/cap/2.jpg": "cap train",
                "holdout/hat/3.jpg": "Hat test",
            },
            [],
        ),
        ({"queries/a/1.jpg": "a  query", "database/b/2.jpg": "b  gallery"}, []),
        ({"a/train/1.jpg": "a train", "b/val/2.jpg": "b val"}, []),
        ({"Fold1/a/1.jpg": "a train", "Fold2/b/2.jpg": "b val", "Fold10/a/3.jpg": "a test"}, []),
        (
            {
                "split_0/a/1.jpg": "a train",
                "split_0/b/2.jpg": "b train",
                "split_1/a/3.jpg": "a test",
            },
            [],
        ),
        ({"fold0/train/a/1.jpg": "a train", "fold0/val/b/2.jpg": "b val"}, ["fold1/train/b/2.jpg"]),
        ({"train/a/1.jpg": "a train", "train/b/2.jpg": "b train"}, ["test/3.jpg"]),
        ({"train/a/1.jpg": "a train", "train/b/2.jpg": "b train"}, ["test/unknown/3.jpg"]),
        ({"train/a/1.jpg": "a train", "train/b/2.jpg": "b train"}, ["test/test/3.jpg"]),
        ({"train/a/1.jpg": "a train", "train/b/2.jpg": "b train"}, ["val/images/3.jpg"]),
        ({"train_station/1.jpg": "train_station", "test_tube/2.jpg": "test_tube"}, []),
        ({"art_gallery/1.jpg": "art_gallery", "bar/2.jpg": "bar"}, []),
        (
            {
                "train/1.jpg": "train",
                "truck/2.jpg": "truck",
                "training_shoe/3.jpg": "training_shoe",
            },
            [],
        ),
        ({"train/train/1.jpg": "train train", "train/bus/2.jpg": "bus train"}, []),
        ({"query/a/1.jpg": "a  query", "gallery/b/2.jpg": "b  gallery"}, []),
        (
            {
                "train/a/1.jpg": "a train",
                "test/query/b/2.jpg": "b test query",
                "test/gallery/b/3.jpg": "b test gallery",
            },
            [],
        ),
        (
            {
                "image_train/a/1.jpg": "a train",
                "image_query/b/2.jpg": "b test query",
                "image_test/b/3.jpg": "b test gallery",
            },
            [],
        ),
    ],
)
def test_folders_give_splits_under_many_names(folder, expected, others):
    check(folder, expected, {}, others)


ABC = {"img/a.jpg": "x train", "img/b.jpg": "y train", "img/c.jpg": "x val"}
TABLES = {
    "bare ids, and a test table with no labels": (
        {"train/1a.jpg": "pug train", "train/2b.jpg": "lab train", "train/3c.jpg": "pug train"},
        {"labels.csv": "id,breed\n1a,pug\n2b,lab\n3c,pug", "test.csv": "id\n4d"},
        ["test/4d.jpg"],
    ),
    "numbers for names in two folders": (
        {"train/1.png": "x train", "train/2.png": "y train"},
        {"trainLabels.csv": "id,label\n1,x\n2,y"},
        ["test/1.png", "test/2.png"],
    ),
    "ids that lost their zeros": (
        {"i/001.jpg": "x", "i/002.jpg": "y"},
        {"t.csv": "image_id,label\n1,x\n2.0,y"},
        [],
    ),
    "folders that are only shards": (
        {
            "images_001/images/a.png": "x",
            "images_002/images/b.png": "x",
            "images_002/images/c.png": "y",
        },
        {"Data_Entry.csv": "Image Index,Finding Labels\na.png,x\nb.png,x\nc.png,y"},
        [],
    ),
    "a table inside each split": (
        {"train/1.jpg": "x train", "train/2.jpg": "y train", "test/1.jpg": "y test"},
        {
            "train/metadata.jsonl": '{"file_name":"1.jpg","label":"x"}\n'
            '{"file_name":"2.jpg","label":"y"}',
            "test/metadata.jsonl": '{"file_name":"1.jpg","label":"y"}',
        },
        [],
    ),
    "a table for val alone, with boxes left out": (
        {
            "train/n1/images/a.jpg": "n1 train",
            "train/n2/images/b.jpg": "n2 train",
            "val/images/c.jpg": "n2 val",
            "val/images/d.jpg": "n1 val",
        },
        {
            "val/val_annotations.txt": "c.jpg\tn2\t0\t3\t9\t9\nd.jpg\tn1\t0\t3\t9\t9\n",
            "wnids.txt": "n1\nn2\n",
        },
        ["test/images/e.jpg"],
    ),
    "a table for test alone, whose numbers the folders pad": (
        {
            "Train/00000/a.ppm": "0 train",
            "Train/00001/b.ppm": "1 train",
            "Test/c.ppm": "1 test",
            "Test/d.ppm": "0 test",
        },
        {"GT-final_test.csv": "Filename;Width;ClassId\nc.ppm;30;1\nd.ppm;30;0"},
        [],
    ),
    "a table that only splits the folders": (
        {"x/a.jpg": "x train", "y/b.jpg": "y train", "x/c.jpg": "x test"},
        {"splits.csv": "file,fold\nx/a.jpg,train\ny/b.jpg,train\nx/c.jpg,test"},
        [],
    ),
    "a flag for training": (
        {"a.jpg": "x train", "b.jpg": "y train", "c.jpg": "x test"},
        {"t.csv": "file,class,is_training\na.jpg,x,1\nb.jpg,y,1\nc.jpg,x,0"},
        [],
    ),
    "a column of folds": (
        {"a.jpg": "x train", "b.jpg": "y val", "c.jpg": "x test"},
        {"t.csv": "file,class,kfold\na.jpg,x,0\nb.jpg,y,1\nc.jpg,x,2"},
        [],
    ),
    "splits under any header": (
        ABC,
        {
            "t.csv": "filepaths,labels,data set\nimg/a.jpg,x,train\nimg/b.jpg,y,train\n"
            "img/c.jpg,x,valid"
        },
        [],
    ),
    "splits as Kaggle's usage": (
        {"a.jpg": "x train", "b.jpg": "y val", "c.jpg": "x test"},
        {"t.csv": "file,label,Usage\na.jpg,x,Training\nb.jpg,y,Validation\nc.jpg,x,PrivateTest"},
        [],
    ),
    "paths of other machines, and URLs": (
        ABC,
        {
            "t.csv": "path,label,split\nC:\\Users\\me\\img\\a.jpg,x,train\n"
            "/kaggle/input/b.jpg,y,train\nhttps://cdn.example/p/c.jpg?v=2,x,val"
        },
        [],
    ),
    "two path columns, of which one fits": (
        ABC,
        {
            "t.csv": "image_id,file_name,label,split\n7,a.jpg,x,train\n8,b.jpg,y,train\n"
            "9,c.jpg,x,val"
        },
        [],
    ),
    "a label's number beside its name": (
        {"a.jpg": "x", "b.jpg": "y", "c.jpg": "x"},
        {"t.csv": "path,label,class_name\na.jpg,0,x\nb.jpg,1,y\nc.jpg,0,x"},
        [],
    ),
    "one-hot columns beside a split": (
        {"a.jpg": "MEL train", "b.jpg": "NV train", "c.jpg": "MEL val"},
        {"t.csv": "image,MEL,NV,is_valid\na,1.0,0.0,False\nb,0.0,1.0,False\nc,1.0,0.0,True"},
        [],
    ),
    "one-hot columns as numpy prints them, over a row of totals": (
        {"a.jpg": "x", "b.jpg": "y", "c.jpg": "y"},
        {"t.csv": "image,x,y\na,1.0e+00,0.0e+00\nb,0.0e+00,1.0e+00\nc,0,1\nTotal,1,2"},
        [],
    ),
    "a flag under a longer header": (
        ABC,
        {"t.csv": "file,class,used_for_validation\na,x,no\nb,y,no\nc,x,yes"},
        [],
    ),
    "the split first, and no header": (
        ABC,
        {"t.csv": "TRAIN,gs://b/a.jpg,x\nTRAIN,gs://b/b.jpg,y\nVALIDATION,gs://b/c.jpg,x"},
        [],
    ),
    "the folders' labels under any header": (
        {
            "train/x/a.jpg": "x train",
            "train/y/b.jpg": "y train",
            "val/c.jpg": "y val",
            "val/d.jpg": "x val",
        },
        {"answers.csv": "name,answer\nc.jpg,y\nd.jpg,x"},
        [],
    ),
    "a test table whose other column is no label": (
        {"a.jpg": "x train", "b.jpg": "y train"},
        {
            "train.csv": "file,label,camera\na.jpg,x,p\nb.jpg,y,p",
            "test.csv": "file,camera\nc.jpg,p\nd.jpg,p\ne.jpg,q",
        },
        ["c.jpg", "d.jpg", "e.jpg"],
    ),
    "no header": ({"a.jpg": "x", "b.jpg": "y"}, {"labels.csv": "a.jpg,x\nb.jpg,y"}, []),
    "spoilt labels": (
        {"a.jpg": "3", "b.jpg": "3", "c.jpg": "Hat", "d.jpg": "Hat", "e.jpg": "Hat"},
        {
            "t.csv": "path,label\na.jpg,3\nb.jpg,3.0\nc.jpg,Hat\nd.jpg,HAT \ne.jpg,Hat\n"
            "f.jpg,#REF!\ng.jpg,null"
        },
        ["f.jpg", "g.jpg"],
    ),
    "a test table whose labels are placeholders": (
        {"a.jpg": "0 train", "b.jpg": "1 train"},
        {"train.csv": "file,label\na.jpg,0\nb.jpg,1", "test.csv": "file,label\nc.jpg,-1\nd.jpg,-1"},
        ["c.jpg", "d.jpg"],
    ),
    "COCO": (
        {"a.jpg": "hat", "b.jpg": "cap"},
        {
            "annotations/all.json": json.dumps(
                {
                    "images": [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}],
                    "categories": [{"id": 5, "name": "hat"}, {"id": 6, "name": "cap"}],
                    "annotations": [{"image_id": n, "category_id": n + 4} for n in (1, 2)],
                }
            )
        },
        [],
    ),
    "JSON from names to labels": (
        {"a.jpg": "x", "b.jpg": "y"},
        {"labels.json": '{"a.jpg": "x", "b.jpg": "y"}'},
        [],
    ),
}
LISTS = {
    "a header": (
        ABC,
        {"train.txt": "path label\na.jpg x\nb.jpg y", "val.txt": "path label\nc.jpg x"},
        [],
    ),
    "a count": (
        ABC,
        {"train_list.txt": "2\nimg/a.jpg x\nimg/b.jpg y", "val_list.txt": "1\nimg/c.jpg x"},
        [],
    ),
    "MXNet": (
        {"a.jpg": "0 train", "b.jpg": "1 train", "c.jpg": "0 train"},
        {"train.lst": "5\t0\ta.jpg\n6\t1\tb.jpg\n7\t0\tc.jpg"},
        [],
    ),
    "Food-101": (
        {
            "images/pie/1.jpg": "pie train",
            "images/pho/2.jpg": "pho train",
            "images/pie/3.jpg": "pie test",
        },
        {
            "meta/train.txt": "pie/1\npho/2",
            "meta/test.txt": "pie/3",
            "meta/classes.txt": "pie\npho",
        },
        [],
    ),
    "Indoor": (
        {
            "Images/bar/1.jpg": "bar train",
            "Images/gym/2.jpg": "gym train",
            "Images/bar/3.jpg": "bar test",
        },
        {"TrainImages.txt": "bar/1.jpg\ngym/2.jpg", "TestImages.txt": "bar/3.jpg"},
        ["Images/gym/4.jpg"],
    ),
    "Aircraft": (
        {
            "images/0034.jpg": "Boeing 707 train",
            "images/0035.jpg": "Spitfire train",
            "images/0036.jpg": "Spitfire test",
        },
        {
            "images_family_train.txt": "0034 Boeing 707\n0035 Spitfire",
            "images_family_test.txt": "0036 Spitfire",
        },
        [],
    ),
    "Pets": (
        {
            "images/Pug_1.jpg": "1 train",
            "images/Lab_1.jpg": "2 train",
            "images/Pug_2.jpg": "1 test",
        },
        {
            "annotations/list.txt": "#Image CLASS-ID SPECIES BREED ID\nPug_1 1 2 1\n"
            "Lab_1 2 2 2\nPug_2 1 2 1",
            "annotations/trainval.txt": "Pug_1 1 2 1\nLab_1 2 2 2",
            "annotations/test.txt": "Pug_2 1 2 1",
        },
        [],
    ),
    "CUB": (
        {
            "images/001.Auk/a.jpg": "001.Auk train",
            "images/002.Jay/b.jpg": "002.Jay train",
            "images/002.Jay/c.jpg": "002.Jay test",
        },
        {
            "images.txt": "1 001.Auk/a.jpg\n2 002.Jay/b.jpg\n3 002.Jay/c.jpg",
            "image_class_labels.txt": "1 1\n2 2\n3 2",
            "train_test_split.txt": "1 1\n2 1\n3 0",
            "classes.txt": "1 001.Auk\n2 002.Jay",
        },
        [],
    ),
    "CelebA": (
        {"img/1.jpg": "70 train", "img/2.jpg": "80 val", "img/3.jpg": "70 test"},
        {
            "identity_CelebA.txt": "1.jpg 70\n2.jpg 80\n3.jpg 70",
            "list_eval_partition.txt": "1.jpg 0\n2.jpg 1\n3.jpg 2",
        },
        [],
    ),
    "a readme that mentions a file": (
        {"x/a.jpg": "x", "y/b.jpg": "y"},
        {"README.txt": "Hello.\nSee a.jpg for one.\nThanks."},
        [],
    ),
    "numbers that are the names of files by chance": (
        {f"{n % 2}000000/{n}.jpg": f"{n % 2}000000" for n in range(8)},
        {
            "README.txt": "Two steps:\n1 unpack it\n2 train",
            "classes.txt": "0 hat\n1 cap",
            "stock.csv": "id,count\n1,5\n2,6\n3,5",
        },
        [],
    ),
    "labels in a list of their own": (
        {"a.jpg": "x train", "b.jpg": "y train", "c.jpg": "x train"},
        {"train_images.txt": "a.jpg\nb.jpg\nc.jpg", "train_labels.txt": "x\ny\nx\n"},
        [],
    ),
    "a list for each label": (
        {"a.jpg": "hat", "b.jpg": "hat", "c.jpg": "cap"},
        {"hat.txt": "a.jpg\nb.jpg", "cap.txt": "c.jpg"},
        [],
    ),
    "a caption for each image": (
        {"x/a.jpg": "x", "y/b.jpg": "y"},
        {"x/a.txt": "a cat", "y/b.txt": "a dog"},
        [],
    ),
}
ITEMS = {
    "In-Shop": (
        {
            "img/MEN/id_1/a.jpg": "id_1 train",
            "img/MEN/id_2/b.jpg": "id_2 test query",
            "img/MEN/id_2/c.jpg": "id_2 test gallery",
        },
        {
            "Eval/list_eval_partition.txt": "3\nimage_name item_id evaluation_status\n"
            "img/MEN/id_1/a.jpg   id_1 train\nimg/MEN/id_2/b.jpg   id_2 query\n"
            "img/MEN/id_2/c.jpg   id_2 gallery"
        },
        [],
    ),
    "Shopee": (
        {
            "train_images/a.jpg": "11 train",
            "train_images/b.jpg": "11 train",
            "train_images/c.jpg": "12 train",
        },
        {
            "train.csv": 'posting_id,image,title,label_group\nt1,a.jpg,"A, red",11\n'
            "t2,b.jpg,B,11\nt3,c.jpg,C,12",
            "test.csv": "posting_id,image,title\nt4,d.jpg,D",
        },
        ["test_images/d.jpg"],
    ),
    "several images in a cell": (
        {"a.jpg": "p", "b.jpg": "p", "c.jpg": "q"},
        {"t.csv": 'product,images\np,"a.jpg, b.jpg"\nq,c.jpg'},
        [],
    ),
    "several columns of images": (
        {"a.jpg": "p", "b.jpg": "p", "c.jpg": "q"},
        {"t.csv": "sku,image_1,image_2\np,a.jpg,b.jpg\nq,c.jpg,"},
        [],
    ),
    "products in a table, inside folders of categories": (
        {"hats/a.jpg": "p", "hats/b.jpg": "q", "caps/c.jpg": "r", "caps/d.jpg": "r"},
        {"t.csv": "file,product\na.jpg,p\nb.jpg,q\nc.jpg,r\nd.jpg,r"},
        [],
    ),
    "a table of categories, beside folders of products": (
        {"101/a.jpg": "101", "102/b.jpg": "102", "103/c.jpg": "103"},
        {"t.csv": "file,category\na.jpg,hat\nb.jpg,hat\nc.jpg,cap"},
        [],
    ),
}


@pytest.mark.parametrize("name", [*TABLES, *LISTS, *ITEMS])
def test_tables_and_lists_are_found_and_understood(folder, name):
    check(folder, *(TABLES | LISTS | ITEMS)[name], kind="item" if name in ITEMS else "class")


@pytest.mark.parametrize("suffix", ["tsv", "xlsx", "parquet", "jsonl", "json"])
def test_every_format_of_table_reads_the_same(folder, suffix):
    records = [
        {"file": name[4:], "label": number % 2, "is_valid": number == 2, "note": 'a,\n"b"'}
        for number, name in enumerate(ABC)
    ]
    rows, path = (
        [list(records[0]), *(list(r.values()) for r in records)],
        folder.root / f"t.{suffix}",
    )
    if suffix == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    elif suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif suffix == "tsv":
        quoted = ['"' + str(cell).replace('"', '""') + '"' for row in rows for cell in row]
        path.write_text("\n".join("\t".join(quoted[n : n + 4]) for n in range(0, 16, 4)))
    else:
        path.write_text(
            json.dumps(records) if suffix == "json" else "\n".join(map(json.dumps, records))
        )
    check(folder, dict(zip(ABC, ["0 train", "1 train", "0 val"], strict=True)), {})
    assert folder.reading().entries[0].columns == {"note": 'a,\n"b"'}


@pytest.mark.parametrize("suffix", ["ppm", "pgm", "jp2", "tga", "pcx", "qoi", "sgi"])
def test_rarer_formats_are_images(folder, suffix):
    folder.photos("a/1.jpg").write("b/notes.md", "")
    Image.new("L" if suffix == "pgm" else "RGB", (9, 9)).save(folder.root / f"b/2.{suffix}")
    assert folder.scan().contents[f"b/2.{suffix}"].is_image
    assert folder.facts("label") == {"a/1.jpg": "a", f"b/2.{suffix}": "b"}


def test_two_readings_that_disagree_are_both_shown_with_the_setting_that_picks_one(folder):
    folder.photos("x/a.jpg", "x/b.jpg", "y/c.jpg", "y/d.jpg")
    folder.write("t.csv", "path,label\nx/a.jpg,x\nx/b.jpg,y\ny/c.jpg,y\ny/d.jpg,y")
    message = r"index.layout: table .* x/b.jpg 'y'\n  index.layout: folders .* x/b.jpg 'x'"
    with pytest.raises(PipelineError, match=message):
        folder.reading()
    assert [folder.facts("label", layout=name)["x/b.jpg"] for name in ("folders", "table")] == list(
        "xy"
    )


def test_two_tables_that_disagree_are_both_shown(folder):
    folder.photos("a.jpg", "b.jpg", "c.jpg")
    folder.write("old.csv", "path,label\na.jpg,x\nb.jpg,x\nc.jpg,y")
    folder.write("new.csv", "path,label\na.jpg,x\nb.jpg,y\nc.jpg,y")
    with pytest.raises(PipelineError, match=r"(?s)new.csv gives b.jpg.*old.csv.*index.table"):
        folder.reading()
    assert folder.facts("label", table="new.csv")["b.jpg"] == "y"


def test_a_file_that_mentions_the_images_is_not_passed_over_in_silence(folder):
    folder.photos("x/a.jpg", "y/b.jpg").write("labels.xml", "<i n='a.jpg'/><i n='b.jpg'/>")
    with pytest.raises(PipelineError, match=r"labels\.xml may describe the images"):
        folder.reading()
    assert folder.first_answers() == {"layout": "folders"}


def test_a_name_that_fits_several_files_is_not_guessed(folder):
    folder.photos("2019/a.jpg", "2020/a.jpg", "2019/b.jpg", "2020/c.jpg")
    folder.write("t.csv", "path,label\na.jpg,x\nb.jpg,y\nc.jpg,y")
    first = folder.reading().entries[0]
    assert (first.status, first.reason[:20]) == ("missing", "several files fit it")


def test_one_of_several_published_splits_is_asked_for(folder):
    folder.photos("x/a.jpg", "y/b.jpg").write("train1.txt", "x/a.jpg").write("test1.txt", "y/b.jpg")
    folder.write("train2.txt", "y/b.jpg").write("test2.txt", "x/a.jpg")
    assert folder.first_answers() == {"table": "*1.txt"}
    assert folder.facts("label", "split", table="*2.txt") == {
        "x/a.jpg": "x test",
        "y/b.jpg": "y train",
    }
