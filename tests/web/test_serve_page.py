import asyncio
import base64
import io

import numpy as np
import pillow_heif
import pytest
import requests
from PIL import ExifTags, Image
from support import model_of, photo, pixels

import pipeline_alex
from pipeline_alex.dataset.other_columns import leading_columns
from pipeline_alex.serving.live import Live
from pipeline_alex.web.guards import Access
from pipeline_alex.web.serve import serve_app
from pipeline_alex.web.serve_page import page_routes
from pipeline_alex.web.site import new_app

MARKUP = "<b id=bold>Tee</b> & co"
SEND = """([kind, data]) => {
    const files = new DataTransfer();
    files.items.add(new File([Uint8Array.fromBase64(data)], "a.png", { type: "image/png" }));
    document.dispatchEvent(kind === "paste"
        ? new ClipboardEvent(kind, { clipboardData: files })
        : new DragEvent(kind, { dataTransfer: files }));
}"""


@pytest.fixture
def live(finished, tmp_path):
    rows = ["image,product,material,colour,price,name"]
    for item in range(8):
        photo(tmp_path / f"shop/{item}.png", item)
        rows.append(f"{item}.png,<i>p{item},wool,Red,{item}.50,{MARKUP} p{item}")
    photo(tmp_path / "shop/4b.png", 4, 1)
    rows.append(f"4b.png,<i>p4,wool,{MARKUP},4.50,{MARKUP} p4")
    (tmp_path / "shop/products.csv").write_text("\n".join(rows))
    return Live(lambda: pipeline_alex.load(model_of(finished["match"])), tmp_path / "shop")


@pytest.fixture
def shop(page, served, live):
    page.goto(address := served(serve_app(live, Access())))
    elsewhere = []
    page.on("request", lambda asked: address in asked.url or elsewhere.append(asked.url))
    yield page
    assert [url for url in elsewhere if not url.startswith("data:")] == []


def first_result_is(page, label):
    page.locator("#answer[aria-busy=false] li:first-child strong", has_text=label).wait_for()


def save_turned(upright, path):
    """Stored sideways, as a camera does, with the orientation that sets it upright."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    pillow_heif.register_heif_opener()
    Image.fromarray(np.rot90(upright)).save(path, exif=exif.tobytes(), quality=95)
    return path


def with_exif_last(png):
    start = png.index(b"eXIf") - 4
    end = start + 12 + int.from_bytes(png[start : start + 4])
    return png[:start] + png[end:-12] + png[start:end] + png[-12:]


def centre_of(page, selector):
    area = page.locator(selector).bounding_box()
    return np.array([area["x"] + area["width"] / 2, area["y"] + area["height"] / 2])


def swipe(devtools, start, shift):
    for step, kind in enumerate(["touchStart", *["touchMove"] * 4]):
        x, y = start + np.multiply(shift, step / 4)
        devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
    devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_a_preview_is_upright_in_any_format_and_gives_the_photos_own_size(served, tmp_path):
    app, upright = new_app("test", "serve.html", Access()), pixels(1, size=(100, 1600))
    app.include_router(page_routes(None, asyncio.to_thread))
    address = f"{served(app)}/page/preview"
    kinds = ("jpg", "webp", "heic", "tiff", "png")
    files = {kind: save_turned(upright, tmp_path / f"a.{kind}").read_bytes() for kind in kinds}
    files["png"] = with_exif_last(files["png"])
    for kind, data in files.items():
        preview = requests.post(address, files={"image": data}).json()
        assert (preview["width"], preview["height"]) == (1600, 100), kind
        shown = Image.open(io.BytesIO(base64.b64decode(preview["picture"].partition(",")[2])))
        assert shown.size == (1280, 80), kind
        assert np.abs(np.asarray(shown.resize((1600, 100)), int) - upright).mean() < 4, kind
    assert requests.post(address, files={"image": b"words"}).status_code == 400


@pytest.mark.parametrize(
    ("others", "name", "price", "colour"),
    [
        ("attribute_set_code,special_price", "name", "price", "color"),
        ("Vendor,Option1 Name,Variant Compare At Price", "Title", "Variant Price", "Color"),
        ("Brand Name", "Product Name", "Price tax excluded", "main_color"),
        ("Marken", "Name", "Regulärer Preis", "Farbe"),
        ("product_type_name,colour_group_code", "prod_name", "price-EUR", "colour_group_name"),
        ("filename", "productDisplayName", "g:price", "baseColour"),
    ],
)
def test_the_name_price_and_colour_are_found_by_their_headers(others, name, price, colour):
    leading = leading_columns([*others.split(","), colour, price, name])
    assert leading == {"name": [name], "price": [price], "colour": [colour]}


@pytest.mark.slow
def test_a_photo_is_chosen_dropped_or_pasted_and_names_stay_text(shop, tmp_path):
    shop.on("filechooser", lambda _: None)  # the browser takes a moment to start reporting them
    shop.keyboard.press("Tab")  # past the link to the API
    shop.keyboard.press("Tab")
    with shop.expect_file_chooser() as chooser:
        shop.keyboard.press("Enter")
    chooser.value.set_files(tmp_path / "shop/3.png")
    first_result_is(shop, "p3")
    assert f"{MARKUP} p3" in shop.inner_text("#verdict")
    name, probability, *rest = filter(None, shop.inner_text("#results li").splitlines())
    assert (name, rest) == (f"{MARKUP} p3", ["Price 3.50 · Red", "<i>p3", "Details"])
    assert probability in shop.inner_text("#remark")
    assert sorted(shop.locator(".colours figcaption").all_inner_texts()) == [MARKUP, "Red"]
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


@pytest.mark.slow
def test_a_box_by_mouse_keys_or_touch_asks_about_that_part(shop, tmp_path):
    both = np.hstack([pixels(item, size=(200, 200)) for item in (1, 6)])
    shop.set_input_files("#file", save_turned(both, tmp_path / "both.webp"))
    shop.locator("#frame").wait_for()
    frame = shop.locator("#photo").bounding_box()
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

    shop.set_viewport_size({"width": 360, "height": 700})
    devtools = shop.context.new_cdp_session(shop)
    devtools.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    shop.click("text=Use the whole photo")
    frame = shop.locator("#photo").bounding_box()
    assert frame["width"] == pytest.approx(2 * frame["height"], abs=1)
    shop.click("text=Select a part")
    quarter = frame["height"] / 4
    swipe(devtools, centre_of(shop, "[data-corner='top left']"), (0, -quarter))
    swipe(devtools, centre_of(shop, "[data-corner='bottom right']"), (0, quarter))
    swipe(devtools, centre_of(shop, "#box"), (frame["width"] / 4, 0))
    first_result_is(shop, "p6")
    half = frame["width"] / 2
    right_half = pytest.approx(frame | {"x": frame["x"] + half, "width": half}, abs=2)
    assert shop.locator("#box").bounding_box() == right_half
    assert shop.locator("#photo").bounding_box() == frame
    swipe(devtools, centre_of(shop, "#photo") - (half / 2, 0), (0, -100))
    shop.wait_for_function("() => scrollY > 0")
    assert shop.locator("#box").bounding_box()["x"] == pytest.approx(frame["x"] + half, abs=2)


@pytest.mark.slow
def test_each_decision_a_stale_catalogue_and_a_bad_file_are_put_in_words(shop, live, tmp_path):
    path, meanwhile = tmp_path / "shop/3.png", []
    reply = requests.post(f"{shop.url}search", files={"image": path.read_bytes()}).json()

    def answer(route):
        meanwhile.append(shop.inner_text("#answer").strip())
        route.fulfill(json=reply)

    shop.route("**/search", answer)
    for decision, probability, new, verdict, remark in (
        ("known", 0.97, 0.02, f"{MARKUP} p3", "it is this product is 97%"),
        ("new", 0.1, 0.82, "Probably not in the catalogue", "catalogue's products is 82%"),
        ("unsure", 0.98, 0.01, f"Perhaps {MARKUP} p3", "unlike any that it was calibrated on"),
        (None, None, None, "The nearest products", "no probabilities"),
    ):
        reply["results"][0]["probability"] = probability
        reply.update(decision=decision, probability_new=new)
        with shop.expect_response("**/search"):
            shop.set_input_files("#file", path)
        first_result_is(shop, "p3")
        assert shop.inner_text("#verdict") == verdict
        assert remark in shop.inner_text("#remark")
    assert meanwhile == ["Looking…"] * 4
    shop.unroute("**/search")
    (tmp_path / "shop").rename(tmp_path / "away")
    live.poll()
    shop.set_input_files("#file", tmp_path / "away/products.csv")
    shop.get_by_text("not an image in a supported format").wait_for()
    assert shop.locator("#results li").count() == 0
    assert "The old catalogue is still served" in shop.inner_text("#stale:visible")


@pytest.mark.slow
def test_the_routes_own_page_needs_no_network_and_its_form_works_as_it_opens(shop, tmp_path):
    shop.click("text=API")
    shop.click("[data-path='/search']")
    shop.click("text=Try it out")
    shop.set_input_files("input[type=file]", tmp_path / "shop/3.png")
    with shop.expect_response("**/search") as answer:
        shop.click("text=Execute")
    assert answer.value.json()["results"][0]["label"] == "<i>p3"


@pytest.mark.slow
def test_a_classifier_shows_its_classes(page, served, finished, tmp_path):
    model = pipeline_alex.load(model_of(finished["classify"]))
    page.goto(served(serve_app(Live(lambda: model, None), Access())))
    page.set_input_files("#file", photo(tmp_path / "a.png", 2, 77))
    first_result_is(page, "label2")
    assert page.locator("#results li").count() == 3
