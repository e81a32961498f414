import re
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    assert_learnt,
    build,
    cached_features,
    clear_feature_cache,
    configure,
    hard_project,
    manifest,
    metrics,
    model_of,
    new_project,
    photo,
    same_weights,
    shell,
    stored,
)

import pipeline_alex
from pipeline_alex import PipelineError
from pipeline_alex.config.schema import FeatureSource
from pipeline_alex.evaluation.running import all_outputs
from pipeline_alex.metrics.retrieval import retrieve
from pipeline_alex.models.encoders import hub
from pipeline_alex.packing.packed import Packed
from pipeline_alex.probe import networks
from pipeline_alex.probe.backbones import BACKBONES, Backbone, Sides
from pipeline_alex.probe.map_projection import fit_map_projection
from pipeline_alex.probe.networks import NetworkFactory
from pipeline_alex.probe.reduction import Basis
from pipeline_alex.probe.selection import Candidate, EncoderSelection
from pipeline_alex.project.editing import take_budget
from pipeline_alex.project.upgrade import upgrade_project
from pipeline_alex.serving.onnx import export_onnx
from pipeline_alex.training.start import feature_cache
from pipeline_alex.workspace import Project


@pytest.fixture
def root(tmp_path, encoders, monkeypatch):
    """A project whose second candidate costs a hundred times the first."""
    cheap, dear = encoders["resnet"], encoders["dino"]
    maps = {"map_layers": (1, 2), "map_cost_share": 0.75}
    backbones = [
        Backbone(name=cheap, flops_per_pixel=1e3, stride=8, sides=Sides(16, 24, 24), **maps),
        Backbone(name=dear, flops_per_pixel=1e5, stride=7, sides=Sides(14, 28, 28), **maps),
    ]
    monkeypatch.setattr(networks, "BACKBONES", backbones)
    train = {"model": "auto", "candidates": [cheap, dear], "freeze": True, "epochs": 1, "budget": 1}
    return new_project(tmp_path, pack={"size": [32, 32]}, train=train)


def tried(root):
    return " ".join(view for trial in stored(root)["choice"]["tried"] for view in trial["views"])


@pytest.mark.parametrize(
    ("budget", "seen", "unaffordable"),
    [(1, "dino pooled at 28×28", 0), (3.6e-3, "dino pooled at 14×14", 0), (1e-9, "at 16×16", 1)],
)
def test_the_budget_settles_who_enters_and_at_what_size(root, budget, seen, unaffordable):
    images = len(list(root.glob("photos/*/*")))
    build(root, "train", train={"budget": budget * images / 144})
    assert seen in tried(root)
    assert len(stored(root)["choice"].get("unaffordable", ())) == unaffordable
    assert ("dino" in tried(root)) != unaffordable


@pytest.mark.slow
def test_the_recorded_views_and_another_thread_count_give_the_same_features(root):
    build(root, "train", train={"threads": 2})
    first = stored(root)
    features = cached_features()
    clear_feature_cache()
    build(root, "train", train={"views": first["choice"]["views"], "threads": 1})
    assert cached_features()
    assert cached_features().items() <= features.items()


@pytest.mark.slow
def test_another_working_copy_with_a_new_rate_encodes_and_fits_nothing(root, encoded, said):
    copy = shutil.copytree(root, root.with_name(f"{root.name}-copy"))
    build(root, "propose")
    build(root)
    assert sum(encoded)
    encoded.clear()
    said.clear()
    assert "train" in build(copy, train={"lr": 0.01})
    build(copy, "propose")
    assert encoded == []
    assert not [line for line in said if line.startswith(("choose:", "fit:"))]


@pytest.mark.parametrize("task", ["match", "classify"])
@pytest.mark.slow
def test_the_chosen_encoder_learns_and_test_has_no_part_in_it(tmp_path, root, task):
    train = Project.open(root).config.train.model_dump(include={"candidates"}, mode="json")
    train |= {"model": "auto", "freeze": True, "epochs": 1, "budget": 1}
    root = hard_project(tmp_path / task, task, pack={"size": [32, 32]}, train=train)
    other = shutil.copytree(root, tmp_path / "other")
    build(root)
    assert_learnt(root)
    for number, (path, row) in enumerate(manifest(root).items()):
        if row["split"] == "test":
            photo(other / "photos" / path, 1000 + number)
    build(other)
    assert metrics(other)["test"] != metrics(root)["test"]
    assert same_weights(stored(other)["weights"], stored(root)["weights"])
    for part in ("choice", "calibration"):
        assert stored(other)[part] == stored(root)[part]


def test_a_changed_label_encodes_only_images_that_enter_or_leave_train(root, encoded):
    def trained_on():
        rows = manifest(root).values()
        paths = (root / "photos" / row["path"] for row in rows if row["split"] == "train")
        return {path.read_bytes() for path in paths}

    views = [{"model": Project.open(root).config.train.candidates[1], "layer": 2}]
    build(root, train={"views": views})
    before = trained_on()
    for number in range(6):  # some of them change their split too
        shutil.move(root / f"photos/label{number}/0.png", root / f"photos/label9/{number}m.png")
    encoded.clear()
    assert "train" in build(root)
    assert sum(encoded) == len(before ^ trained_on()) <= 6


def test_a_model_fitted_in_bfloat16_is_scored_as_it_will_be_used(root, encoders):
    views = [{"model": encoders["dino"], "layer": 1}]
    build(root, "train", train={"views": views, "precision": "bfloat16", "epochs": 0})
    model, data = pipeline_alex.load(model_of(root)), Packed(root / "results/pack")
    cache, gaps = feature_cache(Project.open(root)), {}
    for split in data.splits:
        scored = torch.nn.functional.normalize(all_outputs(model.network, split, cache))
        used = model.embed(list(split.take(range(len(split)))))
        gaps[split.name] = abs(scored.numpy() - used).max()
    assert max(gaps["val"], gaps["test"]) < 1e-5 < 1e-4 < gaps["train"]


@pytest.mark.slow
def test_a_model_of_projected_maps_answers_as_it_was_scored_and_exports(root, encoders, tmp_path):
    views = [{"model": encoders["resnet"], "layer": n, "size": [24, 16]} for n in (None, 1)]
    build(root, train={"views": views, "epochs": 0, "embedding": 8})
    assert stored(root)["spec"]["mixed"][0] is None
    assert stored(root)["spec"]["mixed"][1]
    model = pipeline_alex.load(root / "results/train/model.pt")
    test = Packed(root / "results/pack")["test"]
    embeddings = torch.from_numpy(model.embed(list(test.take(range(len(test))))))
    found = retrieve(embeddings, test.labels, test.variants).scores()["map_at_r"]
    assert found == pytest.approx(metrics(root)["test"]["map_at_r"], abs=1e-6)
    export_onnx(model, tmp_path / "model.onnx")  # which compares it with torch


def test_a_map_projection_keeps_the_channel_that_tells_labels_apart_over_louder_ones():
    random, labels = torch.Generator().manual_seed(0), torch.arange(200) // 4
    maps = 5 * torch.randn(200, 100, 6, generator=random)
    maps[:, 7] = 4 * torch.randn(50, 6, generator=random)[labels] + maps[:, 7] / 50
    maps[:, :7] *= 2
    channels = fit_map_projection(maps.flatten(1), (100, 6), labels).channels
    assert channels[:, 0].abs().argmax() == 7


def test_a_basis_from_few_images_keeps_the_distances_between_others():
    random = torch.Generator().manual_seed(0)
    seen, unseen = (torch.randn(count, 3000, generator=random) for count in (20, 10))
    kept = Basis.fit(seen).with_random_directions()(unseen)
    torch.testing.assert_close(torch.pdist(kept), torch.pdist(unseen), rtol=0.1, atol=0)


@pytest.mark.slow
def test_an_encoder_ends_at_the_last_layer_that_is_read(root, encoders):
    views = [{"model": encoders["dino"], "layer": 1}, {"model": encoders["resnet"], "layer": 2}]
    build(root, "train", train={"views": views})
    names = " ".join(stored(root)["weights"])
    assert "encoder.layer.1." in names
    assert "encoder.layer.2." not in names
    assert "layer2." in names
    assert "layer3." not in names


@pytest.mark.parametrize("budget", [1, None])
@pytest.mark.slow
def test_a_candidate_that_cannot_be_downloaded_is_an_error_that_names_the_way_on(
    root, encoders, monkeypatch, budget
):
    def offline(request):
        raise OSError("no route")

    monkeypatch.setattr(hub, "open_new", offline)
    way_on = re.escape(f"set train.candidates to [{encoders['resnet']}]")
    with pytest.raises(PipelineError, match=rf"(?s)dino \(no route\).*{way_on}"):
        build(root, "train", train={"budget": budget})
    assert not model_of(root).exists()
    assert build(root, "train", train={"candidates": [encoders["resnet"]]}) == ["train"]


def test_the_usual_encoders_are_tried_weakest_first_however_they_are_listed(project):
    names = ["mine", "facebook/dinov2-small", "resnet18.a1_in1k"]
    root = configure(project, train={"model": "auto", "candidates": names})
    factory = NetworkFactory(Project.open(root), Packed(root / "results/pack"))
    assert factory.encoder_names == ["resnet18.a1_in1k", "facebook/dinov2-small", "mine"]


def test_a_classifier_gives_up_training_images_to_keep_its_resolution(root, encoded, monkeypatch):
    for name, value in (
        ("_MIN_KEPT_IMAGES", 0),
        ("_MIN_KEPT_PER_CLASS", 2),
        ("_SAMPLE_IMAGES", 16),
    ):
        monkeypatch.setattr(f"pipeline_alex.probe.selection.{name}", value)
    dear = networks.BACKBONES[1]
    train = {
        "model": dear.name,
        "freeze": True,
        "epochs": 1,
        "budget": 190e-12 * dear.flops((28, 28)),
    }
    other = hard_project(root / "other", "classify", pack={"size": [32, 32]}, train=train)
    build(other)
    build(other, "propose")
    choice, data = stored(other)["choice"], Packed(other / "results/pack")
    assert {tuple(view["size"]) for view in choice["views"]} == {(28, 28)}
    assert 48 <= choice["train_images"] < 0.9 * len(data["train"])
    assert 190 <= sum(encoded) < data.images  # a feature map costs less than a whole pass
    assert metrics(other)["test"]["images"] == len(data["test"])


@pytest.mark.slow
def test_the_report_scores_changed_copies_and_train_is_cross_fitted(root):
    train = Project.open(root).config.train.model_dump(include={"candidates"}, mode="json")
    train |= {"model": "auto", "freeze": True, "epochs": 0, "budget": 1}
    build(other := hard_project(root / "other", pack={"size": [32, 32]}, train=train))
    assigner, scores = stored(other)["calibration"]["assigner"], metrics(other)["test"]
    data = Packed(other / "results/pack")
    train_items, val_items, test_items = (len(set(split.labels)) for split in data.splits)
    assert (assigner["items"], assigner["scope"]["items"]) == (val_items, val_items + train_items)
    assert scores["changed_queries"] == min(40, 3 * test_items)
    assert scores["unchanged_top1"] > max(0.7, scores["changed_top1"])
    interval = metrics(other)["test_interval"]["changed_top1"]
    assert interval["low"] < scores["changed_top1"] < interval["high"]
    page = (other / "results/evaluate/report.html").read_text()
    lost, won = map(int, re.search(r"turned (\d+) from right to wrong, and (\d+)", page).groups())
    gap = scores["unchanged_top1"] - scores["changed_top1"]
    assert lost - won == round(gap * scores["changed_queries"])


def candidate(share, *, layer=None, rank=0):
    return share, [FeatureSource(model=f"encoder{rank}", layer=layer)], rank


def selection_among(root, *candidates):
    """Real probes, on features that give an item away for the given share of the images."""
    build(root, "mean")
    data = Packed(root / "results/pack")
    selection = EncoderSelection(NetworkFactory(Project.open(root), data), None, 1e12)
    for seed, (share, sources, rank) in enumerate(candidates):
        random, features = torch.Generator().manual_seed(seed), []
        for split in (data["train"], data["val"]):
            rows = torch.eye(len(data.names))[split.labels]
            lost = len(rows) - round(share * len(rows))
            rows[:lost] = torch.randn(lost, len(data.names), generator=random)
            features.append(rows)
        selection.candidates.append(Candidate(sources, rank, 1.0, *features))
    return selection


@pytest.mark.parametrize(
    ("pooled", "maps", "val_images", "reason"),
    [(0.5, 1, 50, "clearly beat"), (1, 0.5, 5, "nothing is left"), (1, 0.5, 50, None)],
)
def test_an_encoder_without_maps_is_skipped_only_where_it_cannot_gain(
    root, monkeypatch, pooled, maps, val_images, reason
):
    monkeypatch.setattr("pipeline_alex.probe.selection._MIN_VAL_IMAGES", val_images)
    selection = selection_among(root, candidate(pooled), candidate(maps, layer=1))
    found = selection._reason_to_skip(Backbone(name="large", flops_per_pixel=1))
    assert reason in found if reason else found is None


@pytest.mark.parametrize(("stronger", "winners"), [(1, [1, 2]), (0.3, [0])])
def test_a_tie_goes_to_the_stronger_encoder_with_all_that_its_pass_gives(root, stronger, winners):
    candidates = candidate(1), candidate(stronger, rank=1), candidate(stronger, layer=1, rank=1)
    selection = selection_among(root, *candidates)
    selection.factory.encoder_names = ()
    assert selection.run().views == [candidates[number][1][0] for number in winners]


@given(
    st.sampled_from(BACKBONES),
    st.tuples(st.integers(8, 2000), st.integers(8, 2000)),
    st.floats(1e6, 1e13),
)
def test_a_size_costs_about_what_there_is_to_spend(backbone, image, flops):
    size = backbone.affordable_size(image, flops)
    assert size is None or backbone.flops(size) <= 1.35 * flops
    assert size is not None or backbone.flops(backbone.least_size(image)) >= 0.7 * flops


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
def test_encoding_over_several_jobs_gives_the_same_model(root):
    upgrade_project(root)
    shell(root, up_to_train := "snakemake --cores 8 train")
    alone = stored(root)["weights"]
    shutil.rmtree(root / "results/train")
    clear_feature_cache()
    output = shell(configure(root, train={"jobs": 2}), up_to_train)
    assert output.count("rule encode_part") == 2
    assert same_weights(stored(root)["weights"], alone)
    assert "choose:" in (root / "logs/train.choose.log").read_text()
    trained = (root / "logs/train.log").read_text().rpartition("train: not run yet")[2]
    assert "fit:" in trained
    assert "choose:" not in trained
    assert "Nothing to be done" in shell(root, up_to_train)
