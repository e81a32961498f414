"""`init` works the layout out and writes it down. Nothing that happens later changes it."""

import io
import json
import re
import shlex
import shutil

import pytest
import yaml
from support import build, configure, contents, manifest, new_project, photo, shell

from pipeline_alex import PipelineError
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.project.init import create_project
from pipeline_alex.project.inspection import inspect_images
from pipeline_alex.workspace import Project

TABLE = "products-2025-03-01.csv"


@pytest.fixture
def images(tmp_path):
    rows = ["image,product,shelf"]
    for n in range(24):
        photo(tmp_path / f"my photos/{'wj'[n % 2]}/{n}.png", n // 2, n)
        rows.append(f"{'wj'[n % 2]}/{n}.png,p{n // 2},s{n % 3}")
    (tmp_path / "my photos" / TABLE).write_text("\n".join(rows))
    return tmp_path / "my photos"


def labels(root):
    return {e.path: e.label for e in Project.open(root).scan.parsed.entries if e.used}


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def check_it_stays_as_it_was_read(root, images):
    before = labels(root)
    assert len(set(before.values())) == 12
    photo(images / "new.png")
    (images / "guesses.csv").write_text("path,product\nnew.png,p1\n")
    assert labels(root) == before
    whole = (images / TABLE).read_text()
    (images / TABLE).write_text(re.sub(r",p\w+,", ",", whole).replace("shelf", "category"))
    with pytest.raises(PipelineError, match=r"index\.columns\.label.* has no (such )?column"):
        labels(root)
    (images / TABLE).write_text(whole)
    (images / TABLE).rename(images.parent / TABLE)
    with pytest.raises(PipelineError, match=r"index\.table: .*products-.* does not exist"):
        labels(root)
    (images.parent / TABLE).rename(images / "products-2025-04-01.csv")
    assert labels(root) == before


def test_init_writes_the_layout_and_a_relative_path(images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_project(root := tmp_path / "shop", images.relative_to(tmp_path), "match", None, [])
    text = (root / "config/config.yaml").read_text()
    written = yaml.safe_load(text)
    assert written["images"] == "../my photos"
    assert written["index"] == {
        "layout": "table",
        "table": "products-[0-9]*.csv",
        "format": "plain",
        "columns": {"path": "image", "label": "product"},
        "val": 0.15,
        "test": 0.15,
    }
    assert "\n  lr: " in text
    assert not {"maxout", "tau"} & set(written["train"])
    check_it_stays_as_it_was_read(root, images)


def test_auto_keeps_its_first_reading_and_a_dry_run_writes_none(images, tmp_path):
    root = new_project(tmp_path / "shop", images=images)
    make_plan(Project.open(root), dry=True)
    assert list(contents(root / "config")) == [root / "config/config.yaml"]
    build(root, "index")
    shutil.copytree(root / "config", tmp_path / "clone/config")
    check_it_stays_as_it_was_read(tmp_path / "clone", images)
    configure(root, index={"columns": {"label": "shelf"}})
    assert set(labels(root).values()) == {"s0", "s1", "s2"}
    edit(root / "config/layout.json", '"format": 1', '"format": 99')
    with pytest.raises(PipelineError, match="Upgrade pipeline-alex"):
        labels(root)


def test_a_reading_in_format_1_opens(images, tmp_path):
    root = new_project(tmp_path / "shop", images=images)
    common = {"label_names": None, "separator": None}
    asked = {"images": str(images), "labels": "item", "layout": "auto", "table": None}
    asked |= {"format": "auto", "columns": {}, "pattern": None, **common}
    found = {"layout": "table", "table": TABLE, "format": "plain", **common}
    found["columns"] = {"path": "image", "label": "shelf"}
    (root / "config/layout.json").write_text(
        json.dumps({"format": 1, "asked": asked, "found": found})
    )
    assert set(labels(root).values()) == {"s0", "s1", "s2"}


def as_an_earlier_release_left_it(root):
    (root / "config/layout.json").unlink()
    about = json.loads((path := root / "results/index/layout.json").read_text())
    about["layout"] += " (layout table; index.layout chooses another)"
    path.write_text(json.dumps(about))


def test_an_earlier_project_keeps_the_reading_of_its_index(images, tmp_path):
    build(root := new_project(tmp_path / "shop", images=images), "index")
    as_an_earlier_release_left_it(root)
    check_it_stays_as_it_was_read(root, images)


def test_an_earlier_project_is_asked_for_a_label_column_that_is_unclear(images, tmp_path):
    edit(images / TABLE, "product,", "thing,")
    root = new_project(tmp_path / "shop", "match", images, index={"columns": {"label": "thing"}})
    build(root, "pack")
    before = manifest(root)
    for path in (root / "results/index/receipt.json", root / "config/config.yaml"):
        stored = yaml.safe_load(path.read_text())
        stored.get("settings", stored.get("index"))["columns"] = {}
        path.write_text(json.dumps(stored))
    as_an_earlier_release_left_it(root)
    with pytest.raises(PipelineError, match=r"index\.columns\.label: thing"):
        build(root, "index", fresh=True)
    build(root, "pack", index={"columns": {"label": "thing"}})
    assert manifest(root) == before


def test_the_newest_of_a_shop_s_dated_exports_is_read(folder):
    folder.photos("a.jpg", "b.jpg")
    for date, handle in (("9-3-2025-1741500000000", "old"), ("10-3-2025-1741600000000", "new")):
        folder.write(f"export-{date}.csv", f"Handle,Image Src\n{handle},a.jpg\nb,b.jpg")
    assert folder.facts("label", kind="item")["a.jpg"] == "new"
    assert folder.scan("item").detected.settings.table == "export-[0-9]*.csv"


def test_a_later_table_replaces_one_of_the_same_images_and_adds_to_one_of_others(folder):
    folder.photos("a.jpg", "b.jpg", "c.jpg").write("t_20250101.csv", "path,label\na.jpg,x\nb.jpg,x")
    folder.write("t_20250201.csv", "path,label\nc.jpg,y")
    assert folder.facts("label") == {"a.jpg": "x", "b.jpg": "x", "c.jpg": "y"}
    folder.write("t_20250201.csv", "path,label\na.jpg,z\nc.jpg,y")
    assert folder.facts("label") == {"a.jpg": "z", "c.jpg": "y"}


def test_the_output_of_assign_labels_nothing(folder):
    folder.photos("hat/1.jpg", "cap/2.jpg", "3.jpg")
    folder.write("filed.csv", "path,label,confidence,decision\n3.jpg,hat,0.4,unsure")
    assert folder.facts("label") == {"hat/1.jpg": "hat", "cap/2.jpg": "cap"}


def test_the_command_that_a_stop_prints_works_when_pasted(images, tmp_path):
    edit(images / TABLE, "image,product,", "Datei,Modell's #,")
    command = "pipeline-alex init 'my shop' --images 'my photos' --task match --set train.lr=0.5"
    printed = shell(tmp_path, command, fails=True).splitlines()[-1]
    assert not (tmp_path / "my shop").exists()
    shell(tmp_path, printed)
    assert len(set(labels(tmp_path / "my shop").values())) == 12
    assert Project.open(tmp_path / "my shop").config.train.lr == 0.5


def test_a_terminal_is_asked(images, monkeypatch, capsys):
    edit(images / TABLE, "image,product,", "Datei,Modell,")
    with pytest.raises(PipelineError) as stop:
        inspect_images(images, "match", [])
    assert shlex.split(str(stop.value).splitlines()[-1])[-1] == "index.columns.label=Modell"
    typed = io.StringIO("9\n1 2\n2\n")
    typed.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", typed)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert "label from 'shelf'" in "\n".join(inspect_images(images, "match", []))
    assert "2. index.columns.label: shelf" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ("null", "no column of it is known"),
        ("code", "by the column 'code', each image has a label"),
    ],
)
def test_a_stop_names_the_cause(images, tmp_path, column, cause):
    rows = (images / TABLE).read_text().splitlines()
    (images / TABLE).write_text(
        "\n".join([f"{rows[0]},code", *(f"{r},c{n}" for n, r in enumerate(rows[1:]))])
    )
    sets = ["index.layout=table", f"index.columns.label={column}"]
    with pytest.raises(PipelineError, match=cause):
        create_project(tmp_path / "shop", images, "classify", None, sets)


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("2025_3_9", "2025_11_2"),
        ("2025-03-09_9", "2025-03-10_1"),
        ("20250301_091500", "20250301_171500"),
        ("28.03.2025", "14.11.2025"),
        ("12-28-2025", "01-14-2026"),
        ("Mar-2025", "Dec-2025"),
        ("9 March 2025", "10 March 2025"),
        ("2025-September-30", "2025-October-01"),
    ],
)
def test_a_later_export_is_taken_up_however_its_date_is_written(folder, older, newer):
    folder.photos("a.jpg", "b.jpg").write(f"t-{older}.csv", "path,label\na.jpg,old\nb.jpg,x")
    settings = folder.scan().detected.settings.model_dump()
    folder.write(f"t-{newer}.csv", "path,label\na.jpg,new\nb.jpg,x")
    assert folder.facts("label", **settings)["a.jpg"] == "new"


def test_dates_whose_order_depends_on_the_country_are_not_guessed(folder):
    for date in ("01-02-2025", "02-01-2025"):
        folder.photos("a.jpg", "b.jpg").write(f"t-{date}.csv", "path,label\na.jpg,x\nb.jpg,y")
    with pytest.raises(PipelineError, match="the newer export"):
        folder.reading()
