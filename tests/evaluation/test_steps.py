"""Each kind of step in "What to do next" is followed as the report prints it."""

import html
import re
import shlex
import shutil

import pytest
from support import build, configure, history, manifest, new_project, photo, shell, stored, work_of

from pipeline_alex.engine.plan import make_plan
from pipeline_alex.probe import networks
from pipeline_alex.probe.backbones import Backbone, Sides
from pipeline_alex.project.upgrade import upgrade_project
from pipeline_alex.review.session import Review
from pipeline_alex.workspace import Project

RUN = "snakemake --cores 8"
MISLABELLED = "0x0.png"


def add_photos(root, numbers):
    with (root / "photos/shop.csv").open("a") as table:
        for label, number in ((label, number) for label in range(3) for number in numbers):
            name = photo(root / f"photos/{label}x{number}.png", label, number, (8, 8)).name
            split = {3: "val", 4: "test"}.get(number % 5, "train")
            table.write(f"{name},class{1 if name == MISLABELLED else label},{split}\n")


def plain_run(root):
    """What Snakemake does, without its processes."""
    return build(root, "propose") + build(root)


def steps(root):
    """Each one's reason and commands, by its title."""
    page = (root / "results/evaluate/report.html").read_text()
    pattern = r"(?s)<h3>\d\. (.*?)</h3>.*?>(.*?)</p>\s*<pre>(.*?)</pre>"
    found = re.findall(pattern, page.split('id="next"')[1].split("</section>")[0])
    return {title: (reason, html.unescape(code).splitlines()) for title, reason, code in found}


@pytest.fixture(scope="module")
def unfinished(tmp_path_factory):
    """A table with given splits and a wrong label, and a model that is stopped too soon."""
    root = tmp_path_factory.mktemp("steps")
    (root / "photos").mkdir()
    (root / "photos/shop.csv").write_text("path,label,split\n")
    add_photos(root, range(30))
    train = {"model": "linear", "epochs": 2, "optimizer": "sgd", "lr": 1.5e-3}
    plain_run(new_project(root, "classify", "photos", pack={"size": [8, 8]}, train=train))
    return root


@pytest.fixture
def root(unfinished, tmp_path):
    return shutil.copytree(unfinished, tmp_path / "shop")


@pytest.fixture
def follow(root, cli, monkeypatch):
    """Runs a step, and checks that a plain run then leaves it be, and that the advice moves on."""
    monkeypatch.chdir(root)

    def run(title, answer=None):
        before = steps(root)[title]
        for command in before[1]:
            if command == RUN:
                plain_run(root)
            elif command == "pipeline-alex review":
                answer(Review(Project.open(root)))
            else:
                program, *arguments = shlex.split(command)
                assert program == "pipeline-alex"
                cli(*arguments)
        assert plain_run(root) == []
        assert steps(root).get(title) != before

    return run


def test_train_for_longer(root, follow):
    follow("Train for longer")
    assert len(history(root)) == 4
    assert not list(root.glob("results/archive/*/snapshots"))  # it resumed


def test_review_the_labels(root, follow):
    def agree(review):
        for key in review.open_questions(review.run):
            review.answer(key)

    assert "probably wrong: 1." in steps(root)["Review the labels"][0]
    follow("Review the labels", agree)
    assert manifest(root)[MISLABELLED]["label"] == "class0"
    assert "Review the labels" not in steps(root)


def test_add_labelled_photos(root, follow):
    reason = steps(root)["Add labelled photos"][0]
    assert re.search(r"some of them in test\. Put new photos in .*photos, .* shop\.csv\.$", reason)
    add_photos(root, range(30, 40))
    follow("Add labelled photos")
    assert sum(row["split"] == "test" for row in manifest(root).values()) == 24


def test_lower_the_learning_rate(root, follow):
    build(root, train={"model": "convnet", "epochs": 1, "lr": 100.0})
    assert list(steps(root)) == ["Lower the learning rate"]
    follow("Lower the learning rate")
    assert stored(root)["provenance"]["settings"]["train"]["lr"] == 10


def test_give_it_more_time(root, follow, encoders, monkeypatch):
    names, sides = list(encoders.values())[::-1], Sides(14, 28, 28)
    backbones = [
        Backbone(name=name, flops_per_pixel=cost, stride=7, sides=sides)
        for name, cost in zip(names, (1e3, 1e5), strict=True)
    ]
    monkeypatch.setattr(networks, "BACKBONES", backbones)
    train = {"model": "auto", "candidates": names, "freeze": True, "epochs": 0, "budget": 1e-3}
    table = root / "photos/shop.csv"  # a test label is made wrong, to leave something to gain
    table.write_text(table.read_text().replace("0x4.png,class0", "0x4.png,class1"))
    build(root, pack={"size": [28, 28]}, train=train)
    follow("Give it more time")
    assert "dino" in str(stored(root)["choice"]["tried"])
    assert "Give it more time" not in steps(root)


def test_a_model_that_is_no_better_than_raw_pixels_is_never_called_ready(finished):
    page = (finished["classify"] / "results/evaluate/report.html").read_text()
    assert "not clearly better than: raw pixels" in page
    assert "Add labelled photos" in steps(finished["classify"])
    assert "Nothing in this run" not in page


def test_a_report_that_was_made_alone_gains_the_doubts_and_then_stays(root):
    shutil.rmtree(root / "results/propose")
    assert build(root, fresh=True) == ["evaluate"]
    assert "Review the labels" not in steps(root)
    assert list(make_plan(Project.open(root)).due) == ["propose", "evaluate"]
    assert plain_run(root) == ["propose", "evaluate"]
    assert "Review the labels" in steps(root)
    assert not make_plan(Project.open(root)).due


def test_a_dvc_yaml_that_lists_propose_last_still_gives_the_whole_report(root, monkeypatch):
    build(configure(root, train={"epochs": 3}), "train")
    for stage, work in (("evaluate", ["evaluate", "propose"]), ("propose", [])):
        monkeypatch.setenv("DVC_STAGE", stage)
        assert build(root, stage) == work
    assert "Review the labels" in steps(root)
    assert not make_plan(Project.open(root)).due


def test_set_keeps_the_comments_and_refuses_a_wrong_setting(root, cli, monkeypatch):
    monkeypatch.chdir(root)
    path = root / "config/config.yaml"
    path.write_text(before := "# mine\n" + path.read_text())
    assert "Did you mean train.epochs?" in cli("set", "train.lr=1", "train.epoch=3", code=1).err
    assert path.read_text() == before
    assert "train.augment.pad: 0 -> 2" in cli("set", "train.lr=1e-5", "train.augment.pad=2").out
    train = Project.open(root).config.train
    assert (train.lr, train.augment.pad, train.epochs) == (1e-5, 2, 2)
    assert path.read_text().startswith("# mine\n")


@pytest.mark.slow
def test_a_step_can_be_pasted_into_a_shell(root):
    upgrade_project(root)
    shell(root, "\n".join(steps(root)["Train for longer"][1]))
    assert work_of(root, lambda: shell(root, RUN)) == []
    assert len(history(root)) == 4
    assert "Review the labels" in steps(root)
