"""Files as they should not be: each gives the right result or a clear message."""

import json
import os
import zipfile
from contextlib import suppress
from datetime import date
from pathlib import Path

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import build, manifest, new_project, photo

from pipeline_alex import PipelineError
from pipeline_alex.dataset import table_formats, tables
from pipeline_alex.dataset.index import build_index
from pipeline_alex.dataset.pinned_corrections import PinnedCorrections
from pipeline_alex.project.inspection import inspect_images
from pipeline_alex.tasks import task_named


def test_links_to_a_disk_that_is_not_mounted_count_as_missing_images(tmp_path):
    root = new_project(tmp_path)
    (root / "photos/label99").symlink_to(tmp_path / "disk/label99")
    with pytest.raises(PipelineError, match=r"(?s)over pack\.max_bad.*label99.*mount its disk"):
        build(root, "pack", pack={"max_bad": 0.03})
    build(root, "pack", pack={"max_bad": 0.05})
    assert manifest(root)["label99"]["status"] == "missing"


def test_a_carriage_return_in_a_name_stays_in_its_row(tmp_path):
    root = new_project(tmp_path)
    photo(root / "photos" / (name := "label0/a\r=1+1.png"), 0, 9)
    build(root, "pack")
    assert manifest(root)[name]["label"] == "label0"


def test_a_home_that_does_not_exist_is_a_missing_folder():
    with pytest.raises(PipelineError, match="does not exist"):
        inspect_images(Path("~no-such-user/photos"), "match", [])


def test_an_image_that_no_table_names_can_be_relabelled(folder, tmp_path):
    folder.photos("a.jpg", "b.jpg", "c.jpg").write("t.csv", "path,label\na.jpg,x\nb.jpg,y")
    (corrections := tmp_path / "c.csv").write_text("action,target,value\nrelabel,c.jpg,y")
    index = build_index(
        folder.scan(), task_named("classify"), 0, PinnedCorrections.read(corrections)
    )
    assert ([entry.label for entry in index.entries if entry.used], index.notes) == (
        list("xyy"),
        [],
    )


@pytest.mark.parametrize(("number_format", "label"), [("General", "7"), ("000", "007")])
def test_a_merged_cell_fills_its_rows(folder, number_format, label):
    book = openpyxl.Workbook()
    for row in (["path", "item"], ["a.jpg", 7], ["b.jpg"], ["c.jpg", "q"], ["d.jpg"]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.active["B2"].number_format = number_format
    book.save(folder.root / "t.xlsx")
    found = folder.photos("a.jpg", "b.jpg", "c.jpg", "d.jpg").facts("label")
    assert found == {"a.jpg": label, "b.jpg": label, "c.jpg": "q"}


def test_a_workbooks_dates_errors_and_line_breaks_read_as_they_show(folder):
    book = openpyxl.Workbook()
    book.active.append(["path", "label", "added", "price", "note"])
    book.active.append(["a_x1200_b.jpg", "p", date(2024, 3, 1), "#DIV/0!", "x_x000D_\ny"])
    book.save(folder.root / "t.xlsx")
    (entry,) = folder.photos("a_x1200_b.jpg").reading("item").entries
    assert entry.file == "a_x1200_b.jpg"
    assert entry.columns == {"added": "2024-03-01", "note": "x\r\ny"}


def test_a_workbook_with_malformed_styles_is_refused_by_name(folder, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["path", "item"])
    book.save(saved := tmp_path / "saved.xlsx")
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(folder.root / "t.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</fills>", b"<fill/></fills>"))
    with pytest.raises(PipelineError, match=r"t\.xlsx is not readable as xlsx .* Save it again"):
        folder.photos("a.jpg").reading()


def test_a_stray_cell_in_a_far_corner_does_not_fill_the_memory(folder):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "path", "oops"
    book.save(folder.root / "t.xlsx")
    with pytest.raises(PipelineError, match="stray cell"):
        folder.photos("a.jpg").reading()


@pytest.mark.parametrize("length", [200_000, 1_200_000])
def test_a_cell_may_be_a_whole_page(folder, length):
    page = '<p class="a">b, c</p>\n' * (length // 22)
    rows = [["text", "path", "label"], [page, "a.jpg", "x"], ["", "b.jpg", "y"]]
    assert folder.photos("a.jpg", "b.jpg").table("t.csv", *rows).facts("label") == {
        "a.jpg": "x",
        "b.jpg": "y",
    }


@pytest.mark.parametrize("name", ["train.txt", "all_images.txt", "labels.csv", "labels.jsonl"])
def test_a_huge_file_is_refused_unread(folder, name):
    start = {"txt": "a.jpg x\n", "csv": "path,label\na.jpg,x\n", "jsonl": '{"path":"a.jpg"}\n'}
    folder.photos("a.jpg").write(name, start[name.partition(".")[2]] * 200_000)
    with (folder.root / name).open("ab") as file:
        file.truncate(3 << 30)
    with pytest.raises(PipelineError, match="over the limit"):
        folder.reading()


@pytest.mark.parametrize("name", ["train.txt", "labels.csv"])
def test_too_many_rows_are_refused_before_they_are_parsed(folder, monkeypatch, name):
    for module in (tables, table_formats):
        monkeypatch.setattr(module, "MAX_IMAGES", 1000)
    header = "path,label\n" * name.endswith("csv")
    folder.photos("a.jpg").write(name, header + "a.jpg,x\n" * 1100 + "too,many,cells")
    with pytest.raises(PipelineError, match="limit of 1,000 rows"):
        folder.reading()


WORDS = """path label item split variant x y w h bbox A B is_valid fold role tags Handle sku Type
Images Parent base_image configurable_variations action target value relabel merge exclude a.jpg
d/b.jpg a b 0 1 -1 2.5 1e999 nan train test query #N/A http://[ ../ / \\ [ ] { } : =
é ² ٣""".split()  # noqa: SIM905
CELLS = st.sampled_from([*WORDS, "Image Src", "", '"', "\0", "\r", "\ud800", "x" * 300]) | st.text(
    max_size=3
)
HEADERS = st.sampled_from(
    """|path,label|path,label,split,x,y,w,h|A,B|Handle,Image Src|sku,base_image|Type,Images,Parent|\
action,target,value|path,x,y|image,tags,bbox""".split("|")  # noqa: SIM905
).map(lambda header: header.split(","))


@st.composite
def files(draw):
    rows = [draw(HEADERS), *draw(st.lists(st.lists(CELLS, max_size=7), max_size=5))]
    rows[1:] = [draw(st.sampled_from([[], ["a.jpg"], ["d/b.jpg"]])) + row for row in rows[1:]]
    text = "\n".join(map(draw(st.sampled_from(",;\t ")).join, rows))
    return text.encode(draw(st.sampled_from(["utf-8", "utf-16"])), "surrogatepass")


VALUES = st.recursive(
    st.none() | st.floats() | st.integers() | CELLS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(CELLS, inner, max_size=4),
    max_leaves=8,
)
RECORDS = st.lists(st.fixed_dictionaries({"path": CELLS, "label": VALUES}) | VALUES, max_size=3)
ANY_BYTES = files() | st.binary(max_size=40) | RECORDS.map(lambda r: json.dumps(r).encode())
FUZZ = settings(
    derandomize=True,
    deadline=None,
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)),
    suppress_health_check=list(HealthCheck),
)


@FUZZ
@given(
    st.sampled_from(
        [
            "t.csv",
            "d/t.tsv",
            "train.txt",
            "all.lst",
            "t.json",
            "t.jsonl",
            "t.xlsx",
            "t.parquet",
            "t.xml",
        ]
    ),
    ANY_BYTES,
    st.sampled_from(["item", "class", "tag"]),
)
def test_any_bytes_in_a_table_or_list_give_a_result_or_a_message(folder, name, content, kind):
    folder.photos("a.jpg", "d/b.jpg").write(name, content)
    try:
        with suppress(PipelineError):
            index = build_index(folder.scan(kind), task_named("classify"), 0, None)
            assert {"a.jpg", "d/b.jpg", name} <= {entry.file for entry in index.entries}
    finally:
        (folder.root / name).unlink()


@FUZZ
@given(ANY_BYTES | files().map(b"action,target,value\nrelabel,".__add__))
def test_any_bytes_in_the_corrections_give_a_result_or_a_message(folder, tmp_path, content):
    (corrections := tmp_path / "corrections.csv").write_bytes(content)
    with suppress(PipelineError):
        scan = folder.photos("c/a.jpg", "d/b.jpg").scan()
        rows = PinnedCorrections.read(corrections)
        assert len(build_index(scan, task_named("classify"), 0, rows).entries) == 2
