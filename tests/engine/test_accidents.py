"""Whatever happens to a project, the next run gives what a new project would, and loses no model.

`make stress` runs this for longer.
"""

import os
import shutil
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from support import (
    STAGES,
    batch_bytes,
    build,
    configure,
    metrics,
    new_project,
    photo,
    same_weights,
    stored,
    write_images,
)

from pipeline_alex.engine.launch import Launch
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.workspace import Project

LABELS = 12
SMALL = {
    "pack": {"size": [8, 8], "batch_size": 8},
    "train": {"model": "linear", "embedding": 4, "epochs": 1},
    "evaluate": {"examples": 1, "baselines": False},
}
CHANGES = [
    {"seed": 1},
    {"task": "match"},
    {"task": "classify"},
    {"index": {"val": 0.3}},
    *({"pack": {"size": [8, side]}} for side in (8, 10)),
    *({"pack": {"batch_size": size}} for size in (6, 8)),
    *({"pack": {"jobs": jobs}} for jobs in (1, 2)),
    {"pack": {"near_duplicates": False}},
    *({"train": {"lr": rate}} for rate in (0.001, 0.01)),
    *({"train": {"epochs": epochs}} for epochs in (1, 2, 3)),
    {"train": {"keep_snapshots": 1}},
    {"evaluate": {"examples": 2}},
]
SAME_FILES = ("pack/manifest.csv", "pack/contents.json", "pack/audit.json", "mean/img_mean.npy")
choices, labels = st.integers(0, 999), st.integers(0, LABELS - 1)


class Killed(BaseException):
    """Nothing in the product catches it."""


def by_command(root):
    build(root)


def by_dvc(root):
    for stage in STAGES:
        with patch.dict(os.environ, DVC_STAGE=stage):
            build(root, stage)


def by_snakemake(root):
    with chdir(root):
        launch = Launch.of(make_plan(Project.open()))
        for stage in launch.due:
            jobs = launch.project().config.pack.jobs
            for part in range(jobs) if stage == "pack" and jobs > 1 else ():
                launch.run("pack_part", Path(f".pipeline-alex/parts/part.{part}"), 1)
            launch.run(stage, Path(launch.outputs[stage]), 1)


def by_force(root):
    build(root, "pack", fresh=True)
    build(root, "train", fresh=True)
    build(root)


engines = st.sampled_from([by_command, by_dvc, by_snakemake, by_force])


class Accidents(RuleBasedStateMachine):
    @initialize(task=st.sampled_from(["match", "classify"]))
    def start(self, task):
        self.folder = Path(tempfile.mkdtemp())
        self.root, self.photos = self.folder / "project", self.folder / "photos"
        write_images(self.photos, labels=LABELS, each=4)
        new_project(self.root, task, self.photos, **SMALL)
        (self.root / "config/corrections.csv").write_text("action,target,value\n")
        build(self.root)

    def teardown(self):
        if hasattr(self, "folder"):
            self.run(by_command)
            shutil.rmtree(self.folder)

    def some_photo(self, choice):
        found = sorted(self.photos.glob("*/*"))
        return found[choice % len(found)]

    @rule(label=labels, number=st.integers(0, 6))
    def add_or_change_a_photo(self, label, number):
        photo(self.photos / f"label{label}/{number}.png", label, number + 10)

    @rule(choice=choices, label=labels, action=st.sampled_from([shutil.move, shutil.copy2]))
    def move_or_copy_a_photo(self, choice, label, action):
        source = self.some_photo(choice)
        if source != (target := self.photos / f"label{label}/from elsewhere.png"):
            action(source, target)

    @rule(choice=choices)
    def delete_a_photo(self, choice):
        self.some_photo(choice).unlink()

    @rule(change=st.sampled_from(CHANGES))
    def change_a_setting(self, change):
        configure(self.root, **change)

    @rule(choice=choices, label=labels, kind=st.integers(0, 3))
    def change_the_corrections(self, choice, label, kind):
        path = self.some_photo(choice).relative_to(self.photos)
        rows = ["", f"exclude,{path},", f"relabel,{path},label{label}", f"merge,label{label},other"]
        (self.root / "config/corrections.csv").write_text(f"action,target,value\n{rows[kind]}\n")

    @rule(choice=choices, folders=st.booleans(), cut=st.booleans())
    def delete_or_cut_a_result(self, choice, folders, cut):
        everything = [*self.root.glob("results/**/*"), *self.root.glob(".pipeline-alex")]
        if found := sorted(path for path in everything if path.is_dir() == folders):
            path = found[choice % len(found)]
            if folders:
                shutil.rmtree(path)
            elif cut:
                path.write_bytes(path.read_bytes()[:9])
            else:
                path.unlink()

    @rule(engine=engines, writes=st.integers(0, 40))
    def kill_a_run(self, engine, writes):
        left, replace = iter(range(writes)), Path.replace

        def replace_or_die(path, target):
            if next(left, None) is None:
                raise Killed
            return replace(path, target)

        with patch.object(Path, "replace", replace_or_die), suppress(Killed):
            self.keeping_the_model(engine)

    @rule(engine=engines)
    def run(self, engine):
        self.keeping_the_model(engine)
        assert make_plan(Project.open(self.root)).due.keys().isdisjoint(STAGES)
        new = Path(tempfile.mkdtemp(dir=self.folder))
        shutil.copytree(self.root / "config", new / "config")
        build(new)
        assert batch_bytes(self.root) == batch_bytes(new)
        for file in [*(new / "results" / name for name in SAME_FILES), *new.glob("*/*/*s.npy")]:
            assert (self.root / file.relative_to(new)).read_bytes() == file.read_bytes()
        assert same_weights(stored(self.root)["weights"], stored(new)["weights"])
        assert metrics(self.root) == metrics(new)

    def keeping_the_model(self, engine):
        """It stays, or is archived, unless its own run carries on."""
        model, before = self.root / "results/train/model.pt", None
        with suppress(OSError, RuntimeError):  # an accident may have had it already
            before = stored(model)
        archived = set(self.root.glob("results/archive/*"))
        try:
            engine(self.root)
        finally:
            if before:
                newly = set(self.root.glob("results/archive/*")) - archived
                kept = [path for path in (model, *(f / "model.pt" for f in newly)) if path.exists()]
                assert any(is_or_continues(stored(path), before) for path in kept)


def is_or_continues(model, before):
    settings = [found["provenance"]["settings"]["train"] for found in (model, before)]
    same_run = settings[0]["lr"] == settings[1]["lr"] and model["spec"] == before["spec"]
    later = same_run and model["epoch"] > before["epoch"]
    return later or same_weights(model["weights"], before["weights"])


TestAccidents = Accidents.TestCase
TestAccidents.settings = settings(
    max_examples=int(os.environ.get("ACCIDENTS", "6")),
    stateful_step_count=10,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
