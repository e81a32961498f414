"""Whatever happens to a project, the next run gives what a clone would, and loses no model.

No photo is scored by a model that learnt from it, and no answer is lost or given to another photo.
`make stress` runs this for longer.
"""

import io
import os
import shutil
import tempfile
import time
from contextlib import chdir, suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from support import (
    STAGES,
    WAITS_FOR_PROPOSE,
    batch_bytes,
    build,
    configure,
    correct,
    manifest,
    metrics,
    new_project,
    photo,
    same_weights,
    stored,
    write_images,
)

from pipeline_alex import PipelineError
from pipeline_alex.engine.launch import Launch
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.packing.packed import Packed
from pipeline_alex.training.seen import find_seen
from pipeline_alex.workspace import Project

LABELS = 12
SMALL = {
    "pack": {"size": [8, 8], "batch_size": 8, "max_bad": 1},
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
        self.table = self.root / "config/corrections.csv"
        self.table.write_text("action,target,value\n")
        # What the test knows and the product must work out: which photo each file's bytes show.
        self.shown, self.fresh = {}, count(100)
        self.excluded, self.confirmed = set(), {}  # of photos; the latter with their labels
        self.learnt = {}  # by a model's data fingerprint
        self.folders = {label: self.photos / f"label{label}" for label in range(LABELS)}
        self.run_once(by_command)

    def teardown(self):
        if hasattr(self, "folder"):
            self.run(by_command)
            shutil.rmtree(self.folder)

    def some_photo(self, choice):
        found = sorted(self.photos.glob("*/*"))
        return found[choice % len(found)]

    def photo_in(self, path):
        return self.shown.setdefault(path.read_bytes(), len(self.shown))

    def files_of(self, wanted):
        return [path for path in self.photos.glob("*/*") if self.photo_in(path) == wanted]

    @rule(label=labels, number=st.integers(0, 6))
    def add_or_replace_a_photo(self, label, number):
        time.sleep(0.01)  # a row and a later photo of that name are told apart by their times
        photo(self.folders[label] / f"{number}.png", label, next(self.fresh))

    @rule(choice=choices, label=labels, action=st.sampled_from([shutil.move, shutil.copy2]))
    def move_or_copy_a_photo(self, choice, label, action):
        source = self.some_photo(choice)
        if self.photo_in(source) not in {*self.excluded, *self.confirmed}:
            action(source, self.folders[label] / f"from elsewhere {next(self.fresh)}.png")

    @rule(first=labels, files_too=st.booleans())
    def rename_products(self, first, files_too):
        for label in range(first, LABELS):
            folder = self.folders[label].rename(self.photos / f"SKU-{next(self.fresh)}")
            self.folders[label] = folder
            for path in list(folder.iterdir()) if files_too else ():
                path.rename(folder / f"{next(self.fresh)}.png")

    @rule(label=labels)
    def export_again(self, label):
        """The same photos in other bytes. They are known by what `pack` has seen."""
        self.run_once(by_command)
        for path in self.folders[label].iterdir():
            shown, comment = self.photo_in(path), PngInfo()
            comment.add_text("exported", str(next(self.fresh)))
            Image.open(io.BytesIO(path.read_bytes())).save(path, pnginfo=comment)
            self.shown[path.read_bytes()] = shown

    @rule(choice=choices, label=labels, action=st.sampled_from(["exclude", "confirm"]))
    def answer_about_a_photo(self, choice, label, action):
        """As a person does who has looked at the last run."""
        self.run_once(by_command)
        path = self.some_photo(choice)
        shown, value = self.photo_in(path), self.folders[label].name
        if len(self.files_of(shown)) > 1 or shown in {*self.excluded, *self.confirmed}:
            return
        correct(self.root, f"{action},{path.relative_to(self.photos)},{value}")
        if action == "exclude":
            self.excluded.add(shown)
        else:
            self.confirmed[shown] = label

    @rule(choice=choices)
    def delete_a_photo(self, choice):
        self.some_photo(choice).unlink()

    @rule(change=st.sampled_from(CHANGES))
    def change_a_setting(self, change):
        configure(self.root, **change)

    @rule()
    def take_all_answers_back(self):
        self.table.write_text("action,target,value\n")
        self.excluded, self.confirmed = set(), {}
        self.run_once(by_command)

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
        self.run_once(engine)
        due = make_plan(Project.open(self.root)).due
        assert {due[stage] for stage in STAGES if stage in due} <= {WAITS_FOR_PROPOSE}
        new = Path(tempfile.mkdtemp(dir=self.folder))
        shutil.copytree(self.root / "config", new / "config")
        build(new)
        assert batch_bytes(self.root) == batch_bytes(new)
        for file in [*(new / "results" / name for name in SAME_FILES), *new.glob("*/*/*s.npy")]:
            assert (self.root / file.relative_to(new)).read_bytes() == file.read_bytes()
        assert same_weights(stored(self.root)["weights"], stored(new)["weights"])
        assert metrics(self.root) == metrics(new)

    def run_once(self, engine):
        self.keeping_the_model(engine)
        rows = {self.photos / path: row for path, row in manifest(self.root).items()}
        self.check_answers(rows)
        self.check_scores(rows)

    def check_answers(self, rows):
        for path, row in rows.items():
            shown = self.photo_in(path)
            assert (row["status"] == "excluded") == (shown in self.excluded), path
            folder = self.folders[self.confirmed[shown]] if shown in self.confirmed else path.parent
            assert row["label"] == folder.name, path

    def check_scores(self, rows):
        """Of today's model, and of each earlier one as `compare` would score it."""
        used = {path: row for path, row in rows.items() if row["status"] == "used"}
        fingerprint = stored(self.root)["provenance"]["data_fingerprint"]
        learnt = {self.photo_in(path) for path, row in used.items() if row["split"] != "test"}
        self.learnt[fingerprint] = learnt
        data = Packed(self.root / "results/pack")
        tested = np.array([self.photo_in(self.photos / path) for path in data["test"].paths])
        assert learnt.isdisjoint(tested[data["test"].scored])
        for path in self.root.glob("results/archive/*/model.pt"):
            with suppress(PipelineError):  # an accident may have had it
                model = Checkpoint.read(path)
                known = self.learnt.get(model.provenance.data_fingerprint)
                if known and (model.spec.framing, model.spec.task) == (data.framing, data.task):
                    kept = data["test"].scored & ~find_seen(model.provenance.photos, data)
                    assert known.isdisjoint(tested[kept])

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
