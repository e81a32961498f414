import base64

import numpy as np
import pytest
from PIL import Image
from support import model_of, photo, pixels

import pipeline_alex
from pipeline_alex.serving.live import Live
from pipeline_alex.web.guards import Access
from pipeline_alex.web.serve import serve_app

pytestmark = pytest.mark.slow
MARKUP = "<b id=bold>Tee</b> & co"
SEND = """([kind, data]) => {
    const files = new DataTransfer();
    files.items.add(new File([Uint8Array.fromBase64(data)], "a.png", { type: "image/png" }));
    document.dispatchEvent(kind === "paste"
        ? new ClipboardEvent(kind, { clipboardData: files })
        : new DragEvent(kind, { dataTransfer: files }));
}"""


@pytest.fixture
def shop(page, served, finished, tmp_path):
    rows = ["image,product,name"]
    for item in range(8):
        photo(tmp_path / f"shop/{item}.png", item)
        rows.append(f"{item}.png,<i>p{item},{MARKUP}")
    (tmp_path / "shop/products.csv").write_text("\n".join(rows))
    live = Live(lambda: pipeline_alex.load(model_of(finished["match"])), tmp_path / "shop")
    page.goto(address := served(serve_app(live, Access())))
    elsewhere = []
    page.on("request", lambda asked: address in asked.url or elsewhere.append(asked.url))
    yield page
    assert [url for url in elsewhere if not url.startswith("data:")] == []


def first_result_is(page, label):
    page.locator("#answer[aria-busy=false] li:first-child strong", has_text=label).wait_for()


def test_a_photo_is_chosen_dropped_or_pasted_and_names_stay_text(shop, tmp_path):
    shop.on("filechooser", lambda _: None)  # the browser takes a moment to start reporting them
    shop.keyboard.press("Tab")  # past the link to the API
    shop.keyboard.press("Tab")
    with shop.expect_file_chooser() as chooser:
        shop.keyboard.press("Enter")
    chooser.value.set_files(tmp_path / "shop/3.png")
    first_result_is(shop, "<i>p3")
    assert shop.inner_text("#verdict") == "<i>p3"
    assert shop.inner_text("#results li dd") == MARKUP
    assert shop.locator("#bold, #answer i").count() == 0
    assert shop.evaluate(
        "(i => i.decode().then(() => i.naturalWidth))(results.querySelector('img'))"
    )
    for item, kind in ((4, "drop"), (5, "paste")):
        data = base64.b64encode((tmp_path / f"shop/{item}.png").read_bytes()).decode()
        shop.evaluate(SEND, [kind, data])
        first_result_is(shop, f"p{item}")
    shop.set_viewport_size({"width": 360, "height": 700})
    assert shop.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_box_by_pointer_or_keys_asks_about_that_part(shop, tmp_path):
    both = np.hstack([pixels(item, size=(200, 200)) for item in (1, 6)])
    Image.fromarray(both).save(tmp_path / "both.png")
    shop.set_input_files("#file", tmp_path / "both.png")
    first_result_is(shop, "p")
    frame = shop.locator("#frame").bounding_box()
    for item, edge in ((1, 1), (6, frame["width"] - 1)):
        shop.mouse.move(frame["x"] + edge, frame["y"] + 1)
        shop.mouse.down()
        shop.mouse.move(frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] - 1)
        shop.mouse.up()
        first_result_is(shop, f"p{item}")
    shop.focus("#frame")
    for _ in range(10):
        shop.keyboard.press("ArrowLeft")
    first_result_is(shop, "p1")


def test_a_stranger_and_a_bad_file_are_told_so(shop, tmp_path):
    Image.new("RGB", (24, 24), "red").save(tmp_path / "red.png")
    shop.set_input_files("#file", tmp_path / "red.png")
    shop.get_by_text("Not in the catalogue").wait_for()
    shop.set_input_files("#file", tmp_path / "shop/products.csv")
    shop.get_by_text("not an image in a supported format").wait_for()
    assert shop.locator("#results li").count() == 0


def test_the_routes_own_page_needs_no_network(shop):
    shop.click("text=API")
    shop.get_by_text("/assign").wait_for()


def test_a_classifier_shows_its_classes(page, served, finished, tmp_path):
    model = pipeline_alex.load(model_of(finished["classify"]))
    page.goto(served(serve_app(Live(lambda: model, None), Access())))
    page.set_input_files("#file", photo(tmp_path / "a.png", 2, 77))
    first_result_is(page, "label2")
    assert page.locator("#results li").count() == 3
