import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import build, configure, correct, manifest, photo, write_flat

from pipeline_alex import PipelineError
from pipeline_alex.dataset.corrections import Correction, read_corrections, spelling
from pipeline_alex.dataset.tags import tags_of
from pipeline_alex.engine.launch import Launch
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.review.answer_file import AnswerFile
from pipeline_alex.review.answering import AlreadyAnswered, CannotUndo
from pipeline_alex.review.session import Review
from pipeline_alex.review.typed import typed_tags
from pipeline_alex.web.guards import Access
from pipeline_alex.web.review import review_app
from pipeline_alex.workspace import Project

FILE = "config/corrections.csv"


def rows_in(path):
    return [row for row, _ in read_corrections(path)]


def asked(review):
    return review.open_questions(review.run)


def group_in(review):
    return next((k, q) for k, q in asked(review).items() if q.pictures[0].removable)


@pytest.fixture
def review(flat):
    return Review(Project.open(flat))


def test_one_question_in_four_is_a_random_check(review):
    actions = [question.options[0].rows[0].action for question in asked(review).values()]
    assert actions[:12] == ["confirm", "confirm", "confirm", "check"] * 3


def test_a_group_without_one_photo_is_stored_and_shapes_the_next_run(review, flat):
    key, question = group_in(review)
    out, *others = (picture.path for picture in question.pictures)
    review.answer(key, taken_out=[0])
    assert key not in asked(Review(Project.open(flat)))
    build(flat, "propose")
    rows = manifest(flat)
    assert rows[out]["status"] == "unlabelled"
    (name,) = {rows[path]["label"] for path in others}
    options = [
        option for q in asked(review).values() if not q.is_spot_check for option in q.options
    ]
    assert ("confirm", out, name) not in {row for option in options for row in option.rows}


def test_a_question_takes_one_answer_however_many_tabs_give_one(review, flat):
    key, question = group_in(review)

    def answer(option):
        try:
            return Review(Project.open(flat)).answer(key, option % 2)
        except AlreadyAnswered:
            return None

    with ThreadPoolExecutor(6) as pool:
        stored, *same = filter(None, pool.map(answer, range(6)))
    assert same == [stored] * 2
    assert rows_in(flat / FILE) == stored.rows
    assert stored.rows in [option.rows for option in question.options]


def test_edits_by_hand_settle_questions_and_outlast_answers_and_undo(review, flat):
    (first, question), (second, _), *_ = asked(review).items()
    correct(flat, f"relabel,{question.about[0]},mine")
    before = (flat / FILE).read_text()
    assert first not in asked(review)
    answer = review.answer(second)
    correct(flat, "merge,a,b")
    review.undo(answer.id)
    assert (flat / FILE).read_text() == before + "merge,a,b\n"
    assert second in asked(review)


@pytest.mark.parametrize(
    "content",
    [
        b"action,target,value\r\nexclude,caf\xc3\xa9.jpg,",
        b"\xef\xbb\xbfAction,Target,Value,Why\nexclude,caf\xc3\xa9.jpg,,blurred\n",
        b"Why;Target;Action\r\nblurred;caf\xe9.jpg;exclude\r\n",
        b"action,target,value\rexclude,caf\xc3\xa9.jpg,\r",
        "action\ttarget\tvalue\nexclude\tcafé.jpg\t\n".encode("utf-16"),
    ],
)
def test_a_file_as_a_spreadsheet_saved_it_keeps_its_rows_and_columns(tmp_path, content):
    (path := tmp_path / "c.csv").write_bytes(content)
    file, row = AnswerFile(path), Correction("confirm", "ö.jpg", "hat")
    file.add([row])
    assert rows_in(path) == [("exclude", "café.jpg", ""), row]
    file.remove([row])
    assert rows_in(path) == [("exclude", "café.jpg", "")]
    assert (b"blurred" in path.read_bytes()) == (b"blurred" in content)


@given(st.text("ab ,;\"'=+@é\udcff\n", min_size=1, max_size=8).map(lambda name: name + "x"))
def test_any_name_comes_back_as_it_was_stored_and_is_no_formula(tmp_path_factory, name):
    path, name = tmp_path_factory.mktemp("names") / "c.csv", spelling(name)
    file, row = AnswerFile(path), Correction("confirm", name, name)
    file.add([row])
    assert rows_in(path) == [row]
    assert "confirm,=" not in path.read_text()
    file.remove([row])
    assert rows_in(path) == []


def test_a_copy_under_two_labels_is_asked_about_once(finished, tmp_path):
    root = shutil.copytree(finished["classify"], tmp_path / "project")
    photo(root / "photos/label1/copy.png", 0, 0)
    build(root, "propose")
    review = Review(Project.open(root))
    key, question = next(iter(asked(review).items()))
    paths = [picture.path for picture in question.pictures]
    assert sorted(paths[:2]) == ["label0/0.png", "label1/copy.png"]
    assert {path[:6] for path in paths[2:]} == {"label0", "label1"}
    assert not question.has_default
    review.answer(key, paths.index("label0/0.png"))
    build(root, "propose")
    assert manifest(root)["label1/copy.png"]["status"] == "excluded"
    assert not any("copies" in question.text for question in asked(review).values())


def test_keeping_both_copies_confirms_no_label_and_hides_no_doubt(finished, tmp_path):
    root, wrong = shutil.copytree(finished["classify"], tmp_path / "project"), "label1/copy.jpg"
    Image.open(root / "photos/label0/0.png").save(root / "photos" / wrong, quality=95)
    build(root, "propose")
    review = Review(Project.open(root))

    def about_it():
        return {k: q for k, q in asked(review).items() if wrong in q.about}

    key, copies = next(iter(about_it().items()))
    review.answer(key, [option.text for option in copies.options].index("Keep both"))
    for _ in range(2):
        (doubt,) = about_it().values()
        assert doubt.options[0].rows == [("confirm", wrong, "label0")]
        build(root, "propose")
    assert manifest(root)[wrong].get("source") != "confirmed"


def test_an_answer_to_the_last_runs_question_is_kept_and_can_be_undone(review, flat):
    (first, _), *others = asked(review).items()
    learnt = review.answer(first)
    build(flat, "propose")
    key, question = next(pair for pair in others if pair[0] not in asked(review))
    assert review.remaining([], key).next[0].question == question
    assert review.answer(key).rows[0] == question.options[0].rows[0]
    assert review.remaining([], review.undo(learnt.id)).next[0].key == first
    assert set(learnt.rows).isdisjoint(rows_in(flat / FILE))


def test_a_question_is_the_same_whatever_its_confidence(review, flat):
    before, path = list(asked(review)), flat / "results/propose/questions.json"
    stored = json.loads(path.read_text())
    stored["questions"] = [question | {"confidence": 0.123} for question in stored["questions"]]
    path.write_text(json.dumps(stored))
    assert list(asked(Review(Project.open(flat)))) == before


def test_undo_takes_no_answer_whose_question_it_cannot_show(review, flat):
    answer = review.answer(group_in(review)[0])
    build(flat, "propose")
    with pytest.raises(CannotUndo, match="its answer stays"):
        Review(Project.open(flat)).undo(answer.id)
    assert rows_in(flat / FILE) == answer.rows


def test_an_undo_from_a_copy_of_a_tab_leaves_a_newer_answer_whole(review, flat):
    key, _ = group_in(review)
    older = review.answer(key)
    review.undo(older.id)
    newer = review.answer(key, taken_out=[0])
    with pytest.raises(CannotUndo):
        review.undo(older.id)
    assert rows_in(flat / FILE) == newer.rows


def test_after_a_restart_an_answer_that_is_sent_again_is_the_same_answer(review, flat):
    key, _ = group_in(review)
    answer, restarted = review.answer(key, taken_out=[0]), Review(Project.open(flat))
    assert restarted.answer(key, taken_out=[0]) == answer
    assert restarted.undo(answer.id) == key
    assert rows_in(flat / FILE) == []


def test_a_spot_check_labels_its_photos_but_overrules_no_answer(review, flat):
    questions = asked(review)
    groups = {path: k for k, q in questions.items() if len(q.about) > 2 for path in q.about}
    checks = {
        groups[q.about[0]]: key
        for key, q in questions.items()
        if q.is_spot_check and groups.get(q.about[0], 0) == groups.get(q.pictures[1].path)
    }
    (group, check), (other_group, other_check), *_ = checks.items()
    assert not questions[check].has_default
    _, *labelled = review.answer(check).rows
    assert len(labelled) == 2
    assert set(labelled) < set(review.answer(group).rows)
    review.answer(other_group, 1)
    assert [row.action for row in review.answer(other_check).rows] == ["check"]


@pytest.mark.parametrize(
    ("typed", "tags"),
    [
        ("leather, Rubber", ["m=leather", "m=rubber"]),
        ("cork|Cork, ", ["m=cork"]),
        ("wool, boiled,leather", ["m=Wool, boiled", "m=leather"]),
        ("m=rubber", ["m=rubber"]),
    ],
)
def test_tags_are_typed_as_the_buttons_write_them(typed, tags):
    assert tags_of(typed_tags(typed, "m=", ["leather", "rubber", "Wool, boiled"])) == tags


def test_review_says_what_it_lacks(flat, project):
    with pytest.raises(PipelineError, match="pipeline-alex propose"):
        Review(Project.open(project))
    with pytest.raises(PipelineError, match="only CSV"):
        Review(Project.open(configure(project, index={"corrections": "c.xlsx"})))
    shutil.rmtree(flat / "photos")
    with pytest.raises(PipelineError, match="raw images"):
        Review(Project.open(flat))


def test_the_server_takes_only_its_own_pages_answers_to_its_own_questions(review, flat, served):
    address = served(review_app(review, Access()))
    first = requests.post(f"{address}/questions", json={}).json()["questions"][0]
    answers, key = f"{address}/answers", {"key": first["key"]}
    statuses = [
        requests.post(answers, json=key, headers={"Origin": "http://localhost:1"}),
        requests.post(answers, json=key | {"option": 9}),
        requests.post(answers, json=key | {"typed": "x"}),
        requests.post(answers, json=key | {"taken_out": list(range(len(first["pictures"])))}),
        requests.post(answers, json={"key": "other"}),
        requests.get(f"{address}/pictures/0x0.png"),
    ]
    assert [reply.status_code for reply in statuses] == [403, 400, 400, 400, 409, 404]
    assert rows_in(flat / FILE) == []
    picture = requests.get(f"{address}/{first['pictures'][0]['source']}")
    assert picture.headers["content-type"] == "image/jpeg"


def test_answers_given_during_a_run_wait_for_the_next(flat, monkeypatch):
    monkeypatch.chdir(flat)
    correct(flat, "differ,0x0.png,0x1.png")
    launch = Launch.of(make_plan(Project.open()))
    for number, stage in enumerate(launch.due):
        launch.run(stage, Path(launch.outputs[stage]), 1)
        correct(flat, f"differ,{number}x0.png,9x1.png")
    assert make_plan(Project.open()).due["index"] == "corrections changed"


def test_an_answer_stays_with_the_photo_that_was_shown(review, flat):
    key, question = group_in(review)
    first, second = (picture.path for picture in question.pictures[:2])
    review.answer(key)
    (flat / "photos" / first).rename(flat / "photos/renamed.png")
    photo(flat / "photos" / first, 77)
    correct(flat, "differ,5x0.png,6x0.png")  # which makes the rows look newer than that photo
    build(flat, "pack")
    rows = manifest(flat)
    assert rows["renamed.png"]["label"] == rows[second]["label"] != ""
    assert rows[first]["status"] == "unlabelled"


def test_a_question_about_a_label_is_withdrawn_once_the_label_means_another_item(start, tmp_path):
    root = start(tmp_path, "match")
    write_flat(root / "photos", 12, 3, studio=0.5)

    def export(names):
        rows = [f"{n}x{k}.png,{names[n]}\n" for n in range(12) for k in range(2)]
        (root / "photos/table.csv").write_text("path,product\n" + "".join(rows))

    export("abcdefghijkl")
    build(root, "propose", index={"table": "table.csv"})
    review = Review(Project.open(root))
    (key, question), *_ = (pair for pair in asked(review).items() if pair[1].pictures[-1].caption)
    item = question.pictures[-1].caption
    other = "a" if item != "a" else "b"
    export("abcdefghijkl".translate(str.maketrans(item + other, other + item)))
    build(root, "index")
    with pytest.raises(AlreadyAnswered):
        review.answer(key)
    assert any(question.pictures[-1].caption for question in asked(review).values())
