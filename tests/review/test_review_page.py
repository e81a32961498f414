import json
import shutil

import pytest
from support import REPOSITORY, build, correct, manifest, table, write_flat
from support import start as start_command

from pipeline_alex.review.session import Review
from pipeline_alex.tasks.questions import label_issue_question
from pipeline_alex.web.guards import Access
from pipeline_alex.web.review import review_app
from pipeline_alex.workspace import Project

pytestmark = pytest.mark.slow


def stored(root):
    return [tuple(row.values()) for row in table(root / "config/corrections.csv")]


def settle(page):
    page.wait_for_selector("body[aria-busy=false]")
    return [image.get_attribute("alt") for image in page.locator("#pictures img").all()]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        shown = settle(page)
    return shown


def opened(page, address):
    page.goto(address)
    return settle(page)


def test_keys_answer_skip_and_undo_even_after_a_reload(flat, served, page):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    first = opened(page, address := served(review_app(Review(Project.open(flat)), Access())))
    page.wait_for_load_state("networkidle")
    assert sum("/pictures/" in url for url in fetched) > 2 * len(first)
    second = press(page, "b", "Enter")
    assert [row[:2] for row in stored(flat)] == [
        ("differ" if number == 1 else "confirm", path) for number, path in enumerate(first)
    ]
    assert page.inner_text("#count").startswith("1 of ")
    third = press(page, "s")
    assert opened(page, address) == third != second
    assert press(page, "u") == second
    assert press(page, "u") == first
    assert stored(flat) == []
    press(page, "n")
    assert {row[0] for row in stored(flat)} == {"differ"}


def test_a_second_tab_is_told_that_its_question_is_settled(flat, served, page):
    review = Review(Project.open(flat))
    first = opened(page, served(review_app(review, Access())))
    rows = review.answer(next(iter(review.run.questions)), 1).rows
    assert press(page, "1") != first
    assert "already has another answer" in page.inner_text("#problem")
    assert stored(flat) == rows


def test_on_a_phone_all_fits_and_names_stay_text(start, tmp_path, served, page):
    root, markup = start(tmp_path, "classify"), "<img src=x onerror=alert(1)>"
    write_flat(root / "photos", 2, 20)
    correct(root, f"confirm,0x0.png,{markup}", "confirm,1x0.png,Hat")
    build(root, "propose")
    page.set_viewport_size({"width": 360, "height": 640})
    opened(page, served(review_app(Review(Project.open(root)), Access())))
    for _ in range(10):
        if page.is_visible("#typed"):
            break
        assert page.evaluate("document.documentElement.scrollHeight") == 640
        press(page, "s")
    assert markup in page.inner_text("#options")
    size = page.evaluate(
        "[document.documentElement.scrollWidth, document.documentElement.scrollHeight]"
    )
    assert size == [360, 640]
    (path,) = press(page, "t")
    page.keyboard.type("hat")
    press(page, "Enter")
    assert stored(root)[-1][1:] == (path, "Hat")
    for typed in ("Boots", "boots"):
        while not page.is_visible("#typed"):
            press(page, "s")
        page.fill("#typed", typed)
        press(page, "Enter")
    assert [row[2] for row in stored(root)[-2:]] == ["Boots", "Boots"]


def test_no_habit_of_the_hand_gives_an_answer_that_was_not_meant(flat, served, page):
    path = flat / "results/propose/questions.json"
    queue = json.loads(path.read_text())
    doubt = label_issue_question("0x0.png", "a", "b", 0.03, [])
    alone = doubt.replace(options=doubt.options[1:], confidence=None)
    queue["questions"][:0] = [doubt.stored(), alone.stored()]
    path.write_text(json.dumps(queue))
    opened(page, served(review_app(Review(Project.open(flat)), Access())))
    press(page, "Enter", "y", "n", "s", "n", "Enter", "s")
    assert not (flat / "config/corrections.csv").exists()
    page.locator("#options button").first.click()
    settle(page)
    page.mouse.down(click_count=2)  # the second half of a slow double click
    page.mouse.up(click_count=2)
    settle(page)
    assert page.inner_text("#count").startswith("1 of ")


def test_no_answer_is_lost_or_stops_a_run_from_before_it_until_after_it(flat, served, page):
    opened(page, served(review_app(Review(Project.open(flat)), Access())))
    given = []

    def answer():
        with page.expect_response("**/answers") as sent:
            press(page, "1")
        assert sent.value.ok, sent.value.text()
        given.extend(map(tuple, sent.value.json()["rows"]))

    shutil.copy(REPOSITORY / "Snakefile", flat)
    answer()
    run = start_command(flat, "snakemake --cores 1")
    while run.poll() is None:
        answer()
        page.wait_for_timeout(1000)
        if page.locator("body.ended").count():  # a slow machine must not run out of questions
            with page.expect_response("**/undo"):
                press(page, "u")
            del given[len(stored(flat)) :]
    assert run.returncode == 0, run.stdout.read()
    answer()  # which was on the screen when the run ended
    assert stored(flat) == given
    build(flat, "pack")
    rows = manifest(flat)
    assert {rows[path]["source"] for what, path, _ in given if what == "confirm"} == {"confirmed"}


@pytest.mark.parametrize("size", [(1280, 720), (360, 640)])
def test_a_photo_is_filed_under_a_product_that_is_picked_found_or_started(
    filing, week, served, page, size
):
    page.set_viewport_size({"width": size[0], "height": size[1]})
    first = opened(page, served(review_app(filing(), Access())))
    assert page.is_visible("#spot-check")
    assert "<b>Coat</b>" in page.inner_text("#products")
    assert page.evaluate("document.documentElement.scrollWidth") == size[0]
    assert press(page, "Enter", "y", "n") == first
    page.locator("#pictures input").first.fill("Teal")
    press(page, "Enter", "1")
    assert page.locator("#colours option[value=Teal]").count() == 1
    (_, path, label), *others = stored(week)
    assert label == f"{int(first[0][4:].partition('x')[0]):03}"
    assert others == [("colour", path, "Teal"), ("check", path, "right")]

    press(page, "p")
    page.keyboard.type("Trail jacket")
    press(page, "Enter", "t")
    page.keyboard.type("jack")
    page.wait_for_selector("#products button:only-child:has-text('Trail jacket')")
    press(page, "Enter", "1")
    [started] = [row[1] for row in stored(week) if row[::2] == ("name", "Trail jacket")]
    labels = [row[2] for row in stored(week) if row[0] == "confirm"]
    assert labels[1:3] == [started, started]
    assert press(page, "x", "u", "u", "u", "u") == first
    assert page.locator("#pictures input").first.input_value() == "Teal"
    assert stored(week) == []
