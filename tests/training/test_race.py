import re
import shutil
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    build,
    configure,
    manifest,
    metrics,
    model_of,
    new_project,
    same_weights,
    shell,
    stored,
)

import pipeline_alex
from pipeline_alex import PipelineError
from pipeline_alex.evaluation.running import all_outputs
from pipeline_alex.inference.onnx import export_onnx
from pipeline_alex.models.encoders import hub
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.packing.packed import Packed
from pipeline_alex.project.retime import take_budget
from pipeline_alex.project.upgrade import upgrade_project
from pipeline_alex.metrics.retrieval import retrieve
from pipeline_alex.training import builder
from pipeline_alex.training.fit import mixing
from pipeline_alex.training.fit.basis import Basis
from pipeline_alex.probe.backbones import BACKBONES, Backbone
from pipeline_alex.probe.tag_rule import Race
from pipeline_alex.training.start import feature_cache
from pipeline_alex.workspace import Project


@pytest.fixture
def racing(tmp_path, encoders, monkeypatch):
    """A project whose second candidate costs a hundred times the first."""
    cheap, dear = encoders["resnet"], encoders["dino"]
    ladder = [
        Backbone(cheap, 1e3, 8, (16, 24, 24), (1, 2), 0.5),
        Backbone(dear, 1e5, 7, (14, 28, 28), (1, 2), 0.75),
    ]
    monkeypatch.setattr(builder, "BACKBONES", ladder)
    train = {"model": "auto", "candidates": [cheap, dear], "freeze": True, "epochs": 1, "budget": 1}
    return new_project(tmp_path, pack={"size": [32, 32]}, train=train)


def tried(root):
    return " ".join(view for trial in stored(root)["choice"]["tried"] for view in trial["views"])


@pytest.mark.parametrize(
    ("budget", "seen", "unaffordable"),
    [(1, "dino pooled at 28×28", 0), (3.6e-3, "dino pooled at 14×14", 0), (1e-9, "at 16×16", 1)],
)
def test_the_budget_settles_who_enters_and_at_what_size(racing, budget, seen, unaffordable):
    images = len(list(racing.glob("photos/*/*")))
    build(racing, "train", train={"budget": budget * images / 144})
    assert seen in tried(racing)
    assert len(stored(racing)["choice"].get("unaffordable", ())) == unaffordable
    assert ("dino" in tried(racing)) != unaffordable


def test_the_recorded_views_and_another_thread_count_give_the_same_features(racing):
    build(racing, "train", train={"threads": 2})
    first = stored(racing)
    features = {
        path.name: path.read_bytes() for path in racing.glob(".pipeline-alex/features/[!r]*")
    }
    shutil.rmtree(racing / ".pipeline-alex")
    build(racing, "train", train={"views": first["choice"]["views"], "threads": 1})
    again = {path.name: path.read_bytes() for path in racing.glob(".pipeline-alex/features/[!r]*")}
    assert again
    assert again.items() <= features.items()


def test_a_changed_label_encodes_only_images_that_enter_or_leave_train(racing, monkeypatch):
    def trained_on():
        rows = manifest(racing).values()
        paths = (racing / "photos" / row["path"] for row in rows if row["split"] == "train")
        return {path.read_bytes() for path in paths}

    views = [{"model": Project.open(racing).config.train.candidates[1], "layer": 2}]
    build(racing, train={"views": views})
    before, encoded, compute = trained_on(), [], FeatureCache._compute
    for number in range(6):  # some of them change their split too
        shutil.move(racing / f"photos/label{number}/0.png", racing / f"photos/label9/{number}m.png")
    monkeypatch.setattr(
        FeatureCache, "_compute", lambda c, found: encoded.extend(found.images) or compute(c, found)
    )
    assert "train" in build(racing)
    assert len(encoded) == len(before ^ trained_on()) <= 6


def test_a_model_fitted_in_bfloat16_is_scored_as_it_will_be_used(racing, encoders):
    views = [{"model": encoders["dino"], "layer": 1}]
    build(racing, "train", train={"views": views, "precision": "bfloat16", "epochs": 0})
    model, data = pipeline_alex.load(model_of(racing)), Packed(racing / "results/pack")
    cache, gaps = feature_cache(Project.open(racing)), {}
    for split in data.splits:
        scored = torch.nn.functional.normalize(all_outputs(model.network, split, cache))
        used = model.embed(list(split.take(range(len(split)))))
        gaps[split.name] = abs(scored.numpy() - used).max()
    assert max(gaps["val"], gaps["test"]) < 1e-5 < 1e-4 < gaps["train"]


def test_a_model_of_mixed_grids_answers_as_it_was_scored_and_exports(racing, encoders, tmp_path):
    views = [{"model": encoders["resnet"], "layer": n, "size": [24, 16]} for n in (None, 1)]
    build(racing, train={"views": views, "epochs": 0, "embedding": 8})
    assert stored(racing)["spec"]["mixed"][0] is None
    assert stored(racing)["spec"]["mixed"][1]
    model = pipeline_alex.load(racing / "results/train/model.pt")
    test = Packed(racing / "results/pack")["test"]
    embeddings = torch.from_numpy(model.embed(list(test.take(range(len(test))))))
    found = retrieve(embeddings, test.labels, test.variants).scores()["map_at_r"]
    assert found == pytest.approx(metrics(racing)["test"]["map_at_r"], abs=0.02)
    export_onnx(model, tmp_path / "model.onnx")  # which compares it with torch


def test_mixing_keeps_the_channel_that_tells_labels_apart_over_louder_ones():
    random, labels = torch.Generator().manual_seed(0), torch.arange(200) // 4
    grids = 5 * torch.randn(200, 100, 6, generator=random)
    grids[:, 7] = 4 * torch.randn(50, 6, generator=random)[labels] + grids[:, 7] / 50
    grids[:, :7] *= 2
    channels = mixing._mix(grids.flatten(1), (100, 6), labels).channels
    assert channels[:, 0].abs().argmax() == 7


def test_a_basis_from_few_images_keeps_the_distances_between_others():
    random = torch.Generator().manual_seed(0)
    seen, unseen = (torch.randn(count, 3000, generator=random) for count in (20, 10))
    kept = Basis.of(seen).filled()(unseen)
    torch.testing.assert_close(torch.pdist(kept), torch.pdist(unseen), rtol=0.1, atol=0)


def test_an_encoder_ends_at_the_last_layer_that_is_read(racing, encoders):
    views = [{"model": encoders["dino"], "layer": 1}, {"model": encoders["resnet"], "layer": 2}]
    build(racing, "train", train={"views": views})
    names = " ".join(stored(racing)["weights"])
    assert "encoder.layer.1." in names
    assert "encoder.layer.2." not in names
    assert "layer2." in names
    assert "layer3." not in names


@pytest.mark.parametrize("budget", [1, None])
def test_a_candidate_that_cannot_be_downloaded_is_an_error_that_names_the_way_on(
    racing, encoders, monkeypatch, budget
):
    def offline(request):
        raise OSError("no route")

    monkeypatch.setattr(hub, "open_new", offline)
    way_on = re.escape(f"set train.candidates to [{encoders['resnet']}]")
    with pytest.raises(PipelineError, match=rf"(?s)dino \(no route\).*{way_on}"):
        build(racing, "train", train={"budget": budget})
    assert not model_of(racing).exists()
    assert build(racing, "train", train={"candidates": [encoders["resnet"]]}) == ["train"]


@pytest.mark.parametrize(("grids", "enters"), [(0.9, False), (0.5, True)])
def test_an_encoder_without_grids_stays_out_where_grids_lead(racing, monkeypatch, grids, enters):
    score = Race._score

    def rigged(race, team):
        score(race, team)
        return 0.5 if team[0].is_pooled else grids

    builder.BACKBONES[1] = replace(builder.BACKBONES[1], grids=())
    monkeypatch.setattr(Race, "_score", rigged)
    build(racing, "train")
    assert ("dino" in tried(racing)) == enters


def test_a_tie_goes_to_the_fewest_passes_with_all_that_they_give(racing, encoders, monkeypatch):
    score = Race._score
    monkeypatch.setattr(Race, "_score", lambda race, team: score(race, team) * 0)
    build(racing, "train")
    views = stored(racing)["choice"]["views"]
    assert [(v["model"], v.get("layer")) for v in views] == [
        (encoders["dino"], n) for n in (None, 1, 2)
    ]


@pytest.mark.parametrize(("fewest", "enters"), [(5, False), (50, True)])
def test_a_perfect_score_ends_the_race_only_on_enough_images(racing, monkeypatch, fewest, enters):
    score = Race._score
    builder.BACKBONES[1] = replace(builder.BACKBONES[1], grids=())
    monkeypatch.setattr(Race, "_score", lambda race, team: score(race, team) * 0 + 1)
    monkeypatch.setattr("pipeline_alex.probe.selection._FEWEST_TO_TRUST", fewest)
    build(racing, "train")
    assert ("dino" in tried(racing)) == enters


@given(
    st.sampled_from(BACKBONES),
    st.tuples(st.integers(8, 2000), st.integers(8, 2000)),
    st.floats(1e6, 1e13),
)
def test_a_size_costs_about_what_there_is_to_spend(rung, image, operations):
    size = rung.size(image, operations)
    assert size is None or rung.cost(size) <= 1.35 * operations
    assert size is not None or rung.cost(rung.least_size(image)) >= 0.7 * operations


def test_a_project_takes_the_new_defaults_by_asking_and_keeps_its_comments(project):
    with pytest.raises(PipelineError, match=r"Set train\.model to auto"):
        take_budget(project, 5)
    path = configure(project, train={"model": "auto", "lr": 0.25}) / "config/config.yaml"
    path.write_text(before := "# mine\n" + path.read_text())
    assert any(line.startswith("train.budget: null -> ") for line in take_budget(project, 5))
    train = Project.open(project).config.train
    assert (train.lr, train.candidates[-1]) == (0.25, "google/siglip2-base-patch16-224")
    assert path.read_text().startswith("# mine\n")
    assert path.with_name("config.yaml.before-upgrade").read_text() == before


@pytest.mark.slow
def test_encoding_over_several_jobs_gives_the_same_model(racing):
    upgrade_project(racing)
    shell(racing, "snakemake --cores 8")
    alone = stored(racing)["weights"]
    logs = ((racing / f"logs/{stage}.log").read_text() for stage in ("evaluate", "propose"))
    first, second = sorted(re.findall(r"(?m)^[-\d]+ [:\d,]+", text) for text in logs)
    assert first[-1] <= second[0]  # so the second finds the features that the first computed
    for folder in ("results/train", ".pipeline-alex"):
        shutil.rmtree(racing / folder)
    output = shell(configure(racing, train={"jobs": 2}), "snakemake --cores 8")
    assert output.count("rule encode_part") == 2
    assert same_weights(stored(racing)["weights"], alone)
    assert "choose:" in (racing / "logs/train.choose.log").read_text()
    trained = (racing / "logs/train.log").read_text().rpartition("train: not run yet")[2]
    assert "fit:" in trained
    assert "choose:" not in trained
    assert "Nothing to be done" in shell(racing, "snakemake --cores 8")
