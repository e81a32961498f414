import shutil
from types import SimpleNamespace

import pytest
from support import build, manifest, metrics, new_project, photo, table

import pipeline_alex
from pipeline_alex.evaluation.metrics import Metrics

HOSTILE = [
    "=HYPERLINK(1)",
    "<img src=x onerror=alert(1)>",
    '"><script>alert(1)<',
    "{{ 7 * 7 }}",
    "$x$" + "w" * 150,
]


@pytest.fixture(scope="module")
def many_classes(tmp_path_factory):
    root = tmp_path_factory.mktemp("many")
    for label, name in enumerate([*HOSTILE, *(f"class {n}" for n in range(995))]):
        for number in range(3):
            photo(root / "photos" / name / f"{number}.png", label, number, (8, 8))
    train = {"model": "linear", "epochs": 1, "batch_size": 256, "lr": 1e-5}
    build(
        new_project(
            root, "classify", "photos", pack={"size": [8, 8], "batch_size": 512}, train=train
        )
    )
    return root


def test_names_stay_text_in_the_page_and_in_tables(many_classes):
    page = (many_classes / "results/evaluate/report.html").read_text()
    assert "<script" not in page
    assert "<img src=x" not in page
    assert "{{ 7 * 7 }}" in page
    assert f"<b>{many_classes.name}</b>, " in page
    for path in many_classes.glob("results/*/*.csv"):
        assert not any(cell.startswith("=") for row in table(path) for cell in row.values())
    assert "'=HYPERLINK(1)" in {
        row["class"] for row in table(many_classes / "results/evaluate/classes.csv")
    }


def test_confusion_counts_cover_every_split(finished):
    counts = table(finished["classify"] / "results/evaluate/confusion_counts.csv")
    assert {row["split"] for row in counts} == {"train", "val", "test"}
    assert sum(int(row["images"]) for row in counts) == 63
    assert "Top-5" not in (finished["classify"] / "results/evaluate/report.html").read_text()


def test_the_score_comes_with_an_interval_and_baselines(finished):
    found = metrics(finished["match"])
    interval = found["test_interval"]["recall_at_1"]
    assert interval["low"] <= found["test"]["recall_at_1"] <= interval["high"]
    assert list(found["test_baselines"]) == ["chance", "raw_pixels", "untrained_encoder"]
    assert (
        found["test_baselines"]["chance"]["recall_at_1"]
        < 0.3
        < found["test_baselines"]["raw_pixels"]["recall_at_1"]
    )
    assert "too small to tell" in (finished["match"] / "results/evaluate/report.html").read_text()


@pytest.mark.parametrize(("pixels", "warned"), [(0.5, False), (0.8, True)])
def test_a_model_no_better_than_a_baseline_is_called_out(pixels, warned):
    found = {
        "test": {"top1": 0.8, "images": 999},
        "test_interval": {"top1": {"low": 0.78, "high": 0.82}},
        "test_baselines": {"raw_pixels": {"top1": pixels}},
    }
    evaluator = SimpleNamespace(lead="top1", headline="top1", collapse=lambda: None)
    warnings = Metrics(format=1, val={}, **found).warnings(evaluator)
    assert ["not clearly better than: raw pixels" in text for text in warnings] == [True] * warned


def test_collapsed_embeddings_are_called_out(project, said, monkeypatch):
    monkeypatch.setattr(
        "pipeline_alex.models.network.Network.from_features",
        lambda _, x: x.new_ones(len(x), 4).float(),
    )
    build(project, fresh=True)
    assert any("have collapsed" in message for message in said)


def test_a_table_of_pairs_is_also_scored_from_a_to_b(project):
    rows = [f"label{n}/0.png,label{n}/1.png" for n in range(24)]
    (project / "photos/pairs.csv").write_text("\n".join(["A,B", *rows]))
    build(project, images="photos/pairs.csv", pack={"max_bad": 0.5})
    model = pipeline_alex.load(project / "results/train/model.pt")
    tests = [row for row in manifest(project).values() if row["split"] == "test"]
    a, b = (
        model.embed(project / "photos" / r["path"] for r in tests if r["role"] == s) for s in "AB"
    )
    hits = (a @ b.T).argmax(axis=1) == range(len(a))
    assert metrics(project)["test"]["a_to_b_recall_at_1"] == hits.mean()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_works_offline_on_a_laptop_and_a_phone(finished, many_classes):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for root in (*finished.values(), many_classes):
            report = root / "results/evaluate/report.html"
            assert report.stat().st_size < 10e6
            for width in (1280, 375):
                page, requests = (
                    browser.new_page(viewport={"width": width, "height": 800}, offline=True),
                    [],
                )
                page.on("request", lambda request, seen=requests: seen.append(request.url))
                page.goto(report.as_uri())
                if width == 1280:  # the steps end the first screen
                    assert page.locator("#next").evaluate("e => e.offsetTop + e.offsetHeight") < 800
                page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
                assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
                assert "95% interval" in page.inner_text("h1")
                assert page.evaluate("[...document.images].filter(i => i.naturalWidth).length") >= 8
                assert page.evaluate("[...document.images].every(i => i.naturalWidth)")
                assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator(".matrix").first.locator("tr").count() == 21
        browser.close()
