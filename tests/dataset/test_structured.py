"""Labels that are not one plain cell, and columns that only look like labels."""

import json

import pytest

from pipeline_alex import PipelineError

TAGS = {"i/a.jpg": ["hat"], "i/b.jpg": ["bus stop", "hat"], "i/c.jpg": ["train"]}
NAMES = ["hat", "bus stop", "train"]
STEMS = {name: name[2] for name in TAGS}


def vector(tags, no=0):
    return [1 if name in tags else no for name in NAMES]


def quoted(value):
    return '"' + json.dumps(value).replace('"', '""') + '"'


def lines(form, tags, header=""):
    return header + "\n".join(form(name, own) for name, own in tags.items())


def each(folder, suffix, form, tags):
    return {f"{folder}/{STEMS[name]}{suffix}": form(own) for name, own in tags.items()}


def voc(tags):
    box = "<bndbox><xmin>0</xmin><ymin>0</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    objects = "".join(f"<object><name>{tag}</name>{box}</object>" for tag in tags)
    return f"<annotation>{objects}</annotation>"


def studio(name, tags):
    def result(choices):
        return [{"from_name": "kind", "value": {"choices": choices}}]

    done = [{"result": result(tags)}, {"result": result(["x"]), "was_cancelled": True}]
    return {"data": {"img": name}, "annotations": done, "predictions": [{"result": result(["y"])}]}


FORMS = {
    "a JSON list in a cell": lambda t: {
        "t.csv": lines(lambda n, o: f"{n},{quoted(o)}", t, "path,label\n")
    },
    "objects in a cell": lambda t: {
        "t.csv": lines(
            lambda n, o: f"{n},{quoted([{'label': x, 'score': 1} for x in o])}", t, "path,found\n"
        )
    },
    "nested records": lambda t: {
        "t.json": json.dumps(
            {
                "version": 1,
                "items": [{"image": {"file": n}, "notes": {"labels": o}} for n, o in t.items()],
            }
        )
    },
    "named objects": lambda t: {
        "t.jsonl": lines(
            lambda n, o: json.dumps({"file": n, "labels": [{"id": 1, "name": x} for x in o]}), t
        )
    },
    "Label Studio": lambda t: {"t.json": json.dumps([studio(*pair) for pair in t.items()])},
    "CVAT": lambda t: {
        "annotations.xml": "<annotations><version>1</version>"
        + lines(
            lambda n, o: (
                f"<image id='1' name='{n}'>"
                + "".join(f"<tag label='{x}'/>" for x in o)
                + "</image>"
            ),
            t,
        )
        + "</annotations>"
    },
    "JSON of classes": lambda t: {
        "t.json": json.dumps({x: [n for n in t if x in t[n]] for x in NAMES})
    },
    "a list for each class": lambda t: {
        f"l/{x}.txt": "\n".join(n for n in t if x in t[n]) for x in NAMES
    },
    "VOC's lists": lambda t: (
        {
            f"Main/{x}_train.txt": lines(lambda n, o, x=x: f"{STEMS[n]} {1 if x in o else -1}", t)
            for x in NAMES
        }
        | {"Main/train.txt": "a\nb\nc"}
    ),
    "vectors in a list": lambda t: {
        "train.txt": lines(lambda n, o: " ".join(map(str, [n, *vector(o, -1)])), t),
        "attributes.txt": "\n".join(f"{n + 1} {x}" for n, x in enumerate(NAMES)),
    },
    "vectors in a cell": lambda t: {
        "t.csv": lines(lambda n, o: f"{n},{quoted(vector(o))}", t, "path,labels\n"),
        "classes.json": json.dumps(NAMES),
    },
    "vectors line by line": lambda t: {
        "train.txt": "\n".join(t),
        "train_labels.txt": lines(lambda n, o: " ".join(map(str, vector(o))), t),
        "classes.txt": "\n".join(NAMES),
    },
    "YOLO": lambda t: (
        each(
            "labels",
            ".txt",
            lambda o: "\n".join(f"{NAMES.index(x)} .5 0.5 1 1".replace(" .", " 0.") for x in o),
            t,
        )
        | {"data.yaml": f"names: {dict(enumerate(NAMES))}"}
    ),
    "VOC's XML": lambda t: each("Annotations", ".xml", voc, t),
    "LabelMe": lambda t: each(
        "i",
        ".json",
        lambda o: json.dumps({"shapes": [{"label": x, "points": [[0, 0], [9, 9]]} for x in o]}),
        t,
    ),
    "a record for each image": lambda t: each(
        "i", ".jpg.json", lambda o: json.dumps({"label": o}), t
    ),
    "text for each image": lambda t: each("labels", ".txt", "\n".join, t),
}


@pytest.mark.parametrize("kind", ["tag", "class"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_labels(folder, form, kind):
    tags = TAGS if kind == "tag" else {name: own[:1] for name, own in TAGS.items()}
    for name, text in FORMS[form](tags).items():
        folder.write(name, text)
    found = folder.photos(*tags).facts("label", kind=kind)
    assert found == {name: "|".join(own) for name, own in tags.items()}


def test_a_yolo_box_is_centred(folder):
    folder.photos("a.jpg", "b.jpg").write("a.txt", "0 0.5 0.5 0.5 0.5").write("b.txt", "")
    assert [entry.box for entry in folder.reading().entries] == [(10, 5, 20, 10), None]


def test_shares_under_x_and_y_are_asked_about(folder):
    folder.photos("a.jpg").write("t.csv", "path,label,x,y,w,h\na.jpg,p,0.5,0.5,0.5,0.5")
    assert folder.reading(**folder.first_answers()).entries[0].box == (10, 5, 20, 10)
    assert folder.reading(columns={"box": list("xywh")}).entries[0].box == (20, 10, 20, 10)


def table(folder, header, *rows):
    folder.photos(*(f"{n}.jpg" for n in range(len(rows))))
    return folder.write(
        "t.csv", "\n".join([f"path,{header}", *(f"{n}.jpg,{r}" for n, r in enumerate(rows))])
    )


def test_an_object_in_a_cell_gives_a_tag_for_each_field(folder):
    cells = [quoted({"colour": c, "fit": f}) for c in ("red", "blue") for f in ("slim", "wide")]
    assert (
        table(folder, "attributes", *cells).facts("label", kind="tag")["0.jpg"]
        == "colour=red|fit=slim"
    )


def test_flags_do_not_displace_attributes(folder):
    rows = ["1,0,red,x", "1,1,red,", "0,0,blue,", "1,1,blue,x"]
    found = table(folder, "Active,In stock,Colour,Lined", *rows).facts("label", kind="tag")
    assert (found["0.jpg"], found["1.jpg"]) == ("Colour=red|Lined=x", "Colour=red|Lined=no")
    table(folder, "Zichtbaar,Voorraad,Kleur,Gevoerd", *rows)
    assert folder.first_answers("tag") == {"columns": {"label": ["Kleur", "Gevoerd"]}}


def test_a_column_of_ticks_has_noes(folder):
    found = table(folder, "sun,sea", "1,0", ",1", ",", "1,").facts("label", kind="tag")
    assert list(found.values()) == ["sun", "sea", "sun|?sea"]


def test_a_table_of_orders_gives_no_tags_and_no_split(folder):
    table(folder, "colour", "red", "red", "blue", "blue")
    folder.table(
        "train_sales.csv",
        ["path", "buyer", "channel"],
        *([f"{n % 4}.jpg", n % 3, "web" if n % 2 else "shop"] for n in range(9)),
    )
    assert set(folder.facts("label", "split", kind="tag").values()) == {"colour=red", "colour=blue"}


@pytest.mark.parametrize("kind", ["item", "class", "tag"])
def test_credits_label_nothing(folder, kind):
    assert table(folder, "photographer", "Ann", "Ann", "Bo", "Bo").facts("label", kind=kind) == {}


def test_a_column_is_not_the_label_because_it_repeats(folder):
    table(folder, "Regal,Warengruppe", "A,Hut", "B,Hut", "A,Schal", "B,Schal")
    with pytest.raises(PipelineError, match=r"Warengruppe +# 'Hut', 'Schal'\n.*Regal +# 'A', 'B'"):
        folder.reading()


def test_folders_are_not_the_labels_beside_a_table_that_may_have_them(folder):
    names = ["north/1.jpg", "north/2.jpg", "south/3.jpg", "south/4.jpg"]
    folder.photos(*names).table("t.csv", ["Datei", "Modell"], *zip(names, "pqpq", strict=True))
    assert folder.first_answers("item") == {"columns": {"label": "Modell"}}
    assert folder.facts("label", columns={"label": None})[names[0]] == "north"


def test_folders_that_one_column_explains_may_still_not_be_the_items(folder):
    names = [f"{kind}/{n}.jpg" for kind in ("hat", "cap") for n in range(4)]
    rows = [[name, name[:3], name[0] + str(n // 2)] for n, name in enumerate(names)]
    folder.photos(*names).table("t.csv", ["Datei", "Art", "Modell"], *rows)
    assert folder.first_answers("item") == {"columns": {"label": "Modell"}}


def test_thousands_are_not_a_decimal_nought(folder):
    assert len(set(table(folder, "label", "5", '"5,000"', "5.0").facts("label").values())) == 2


@pytest.mark.parametrize(
    "labels",
    [
        ["test", "Val", *(f"p{n}" for n in range(38))],
        ["train", "test", *(f"p{n}" for n in range(8))],
        ["bus/day", "car/day", "train/day"],
    ],
)
def test_a_label_may_be_called_like_a_split(folder, labels):
    expected = {f"{label}/1.jpg": label for label in labels}
    assert folder.photos(*expected).facts("label", "split") == expected


def test_a_class_called_train_in_a_table_is_no_split(folder):
    names = {f"{label}/{n}.jpg": label for label in ("bus", "car", "train") for n in (1, 2)}
    assert (
        folder.photos(*names)
        .table("t.csv", ["path", "label"], *names.items())
        .facts("label", "split")
        == names
    )
    rows = [
        [name, *(int(label == c) for c in ("bus", "car", "train"))] for name, label in names.items()
    ]
    assert (
        folder.table("t.csv", ["path", "bus", "car", "train"], *rows).facts("label", "split")
        == names
    )


def test_bare_commas_belong_to_free_text_only_if_the_other_cells_are_in_place(folder):
    rows = ["red,hat,A", "red,cap,B", "blue,hat,C, lined", "blue,cap,D", "red,hat,E"]
    entries = table(folder, "colour,label,title", *rows).reading().entries
    assert entries[2].columns["title"] == "C, lined"
    with pytest.raises(
        PipelineError, match="line 7 has more cells than the header, as have lines 8"
    ):
        table(folder, "colour,label,title", *rows, *["red,blue,hat,F"] * 2).reading()


def test_kitti_s_objects_are_boxes(folder):
    for n, name in enumerate(["Car", "Van"]):
        lines = [
            f"{name} 0.00 0 -1.57 5.00 2.00 30.00 18.00 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59",
            "DontCare -1 -1 -10 3.00 4.00 9.00 9.00 -1 -1 -1 -1000 -1000 -1000 -10",
        ]
        folder.photos(f"image_2/00000{n}.png").write(f"label_2/00000{n}.txt", "\n".join(lines))
        folder.write(f"calib/00000{n}.txt", "P0: 7.0 0.0 6.0 0.0")
    assert list(folder.facts("label", "box_text").values()) == ["Car 5,2,25,16", "Van 5,2,25,16"]


def test_supervisely_s_objects_are_boxes_and_its_tags_label_the_rest(folder):
    box = {"classId": 7, "classTitle": "hat", "points": {"exterior": [[5, 2], [30, 18]]}}
    for name, objects in (("a", [box]), ("b", [])):
        record = {"size": {}, "tags": [{"name": "bag", "value": None}], "objects": objects}
        folder.photos(f"ds/img/{name}.jpg").write(f"ds/ann/{name}.jpg.json", json.dumps(record))
    assert list(folder.facts("label", "box_text").values()) == ["hat 5,2,25,16", "bag"]
