import json
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from support import (
    build,
    correct,
    manifest,
    metrics,
    model_of,
    new_project,
    photo,
    pixels,
    proposals,
    truth_of,
    write_flat,
)

import pipeline_alex
from pipeline_alex import PipelineError
from pipeline_alex.probe import semi_supervised
from pipeline_alex.probe.text import class_name_embeddings, has_text_encoder, outside_classes
from pipeline_alex.review import proposal_inputs
from pipeline_alex.workspace import Project


def rerun(root):
    return build(root, "propose") + build(root)


def report(root):
    return (root / "results/evaluate/report.html").read_text()


def groups(root):
    return {row["path"]: row["label"] for row in proposals(root, "unlabelled")}


def test_a_flat_folder_gives_a_usable_model_and_a_group_for_every_photo(flat):
    found = groups(flat)
    assert sorted(found) == sorted(path.name for path in (flat / "photos").iterdir())
    assert adjusted_rand_score(list(map(truth_of, found)), list(found.values())) > 0.8
    paths = [flat / "photos" / name for name in ("0x0.png", "0x1.png", "1x0.png")]
    first, twin, other = pipeline_alex.load(model_of(flat)).embed(paths)
    assert first @ twin > first @ other


def test_with_no_labels_there_is_no_score_and_the_report_says_what_would_give_one(flat):
    assert metrics(flat)["test"] == metrics(flat)["val"] == {}
    assert "no score yet" in report(flat)
    assert "About 100 answers" in report(flat)


def test_a_folder_too_small_for_a_sample_is_promised_no_score(flat):
    for path in sorted((flat / "photos").iterdir())[30:]:
        path.unlink()
    build(flat, pack={"max_bad": 0.9})
    assert "too few photos to draw one from" in report(flat)
    assert "answers_needed" not in metrics(flat)


def test_answers_encode_nothing_again_and_the_manifest_says_whose_each_label_is(flat, encoded):
    build(flat, "train", fresh=True)
    encoded.clear()
    correct(flat, "confirm,0x0.png,coat", "confirm,0x1.png,coat", "differ,1x0.png,1x1.png")
    assert "train" in rerun(flat)
    assert encoded == []
    found, rows = groups(flat), manifest(flat)
    assert found["0x2.png"] == "coat"
    assert "0x0.png" not in found
    assert found["1x0.png"] != found["1x1.png"]
    assert [rows["0x0.png"][key] for key in ("source", "split")] == ["confirmed", "train"]
    assert [rows["0x2.png"][key] for key in ("source", "label")] == ["model-labelled", ""]


def test_a_no_trains_nothing_and_is_not_proposed_again(flat):
    correct(flat, "confirm,0x0.png,coat", "confirm,0x1.png,coat")
    rerun(flat)
    correct(flat, "differ,0x2.png,coat")
    assert {"pack", "train"}.isdisjoint(rerun(flat))
    assert groups(flat)["0x2.png"] != "coat"


def test_groups_that_the_model_proposed_never_become_its_score(flat):
    correct(flat, *(f"confirm,{path},{label}" for path, label in groups(flat).items()))
    rerun(flat)
    assert not any(row["split"] == "test" for row in manifest(flat).values())
    assert metrics(flat)["test"] == {}


def test_spot_checks_give_a_score_once_there_are_enough(flat):
    correct(flat, *(f"check,{n}x0.png,{'wrong' if n < 5 else 'right'}" for n in range(24)))
    build(flat)
    assert metrics(flat)["answers_needed"] == 4
    correct(flat, "check,24x0.png,right")
    build(flat)
    assert metrics(flat)["test"] == {"spot_check": 0.8, "images": 25}
    assert "right for 80.0% of 25" in report(flat)


def test_partly_labelled_photos_join_known_items_or_make_new_ones(start, tmp_path):
    root = start(tmp_path, "match")
    write_flat(root / "photos", 30, 3, studio=0.5)
    for item in range(12):
        for number in (3, 4):
            photo(root / f"photos/item{item}/{item}x{number}.png", item, number, studio=0.5)
    rerun(root)
    right = [
        label == f"item{truth_of(path)}" if truth_of(path) < 12 else label.startswith("new-")
        for path, label in groups(root).items()
    ]
    assert len(right) == 90
    assert np.mean(right) > 0.85
    assert Counter(row["source"] for row in manifest(root).values())["given"] == 24


def test_a_stray_photo_gets_a_proposal_and_trains_nothing(finished, tmp_path):
    root = shutil.copytree(finished["classify"], tmp_path / "project")
    photo(root / "photos/stray.png", 1, 99)
    assert "train" not in rerun(root)
    assert groups(root) == {"stray.png": "label1"}


def test_a_few_labels_of_each_class_label_the_rest_and_only_the_sample_is_scored(start, tmp_path):
    root = start(tmp_path, "classify")
    write_flat(root / "photos", 3, 40)
    correct(root, *(f"confirm,{c}x{n}.png,class{c}" for c in range(3) for n in range(2)))
    rerun(root)
    assert np.mean([label == f"class{truth_of(p)}" for p, label in groups(root).items()]) > 0.95
    assert metrics(root)["test"] == {}
    correct(root, *(f"sample,{c}x{n}.png,class{c}" for c in range(3) for n in range(30, 39)))
    correct(root, "sample,0x39.png,class1")
    build(root)
    assert metrics(root)["test"]["images"] == 28
    assert 0.85 < metrics(root)["test"]["top1"] < 1
    assert metrics(root)["val"] == {}


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    """Both sides, tiny and with random weights."""
    import tokenizers
    import transformers

    folder, words = tmp_path_factory.mktemp("siglip"), ["?", "hat", "shoe", "coat"]
    sizes = {"hidden_size": 16, "intermediate_size": 16}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.SiglipConfig(
        text_config=sizes | {"vocab_size": 4, "max_position_embeddings": 8},
        vision_config=sizes | {"image_size": 28, "patch_size": 7},
    )
    transformers.SiglipModel(config).save_pretrained(folder)
    plain = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: n for n, w in enumerate(words)}, "?")
    )
    plain.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=plain, pad_token="?").save_pretrained(
        folder
    )
    return folder


def test_names_get_the_vectors_that_the_whole_model_gives_them(siglip, tmp_path):
    import transformers

    project = Project.open(new_project(tmp_path))
    assert has_text_encoder(project, str(siglip))
    phrases = ["a photo of a hat.", "this is a photo of hat.", "hat"]
    tokens = transformers.AutoTokenizer.from_pretrained(siglip)(
        phrases, padding="max_length", max_length=8, return_tensors="pt"
    )
    whole = transformers.AutoModel.from_pretrained(siglip)
    each = whole(tokens["input_ids"], torch.zeros(1, 3, 28, 28)).text_embeds
    found = class_name_embeddings(project, str(siglip), ["Hat", "shoe"])
    assert torch.allclose(found[0], torch.nn.functional.normalize(each.mean(0), dim=0), atol=1e-5)


def test_an_image_that_no_name_describes_is_outside_the_classes():
    cosines = torch.tensor([[0.11, 0.03], [0.02, 0.09], [0.12, 0.1], [0.08, 0.0], [0.02, 0.01]])
    assert outside_classes(cosines).tolist() == [False] * 4 + [True]


def test_class_names_alone_give_labels_and_a_classifier(start, siglip, tmp_path, monkeypatch):
    """A random text side knows nothing, so each name stands for one photo of its class."""
    import transformers

    names = ["coat", "hat", "shoe"]
    root = start(tmp_path, "classify", classes=names)
    write_flat(root / "photos", 3, 20)
    vision = transformers.SiglipVisionModel.from_pretrained(siglip)

    examples = torch.tensor(np.stack([pixels(c, 99, (28, 28)) for c in range(3)])) / 255
    examples = (examples - torch.tensor([0.485, 0.456, 0.406])) / 0.226
    vectors = vision(examples.permute(0, 3, 1, 2)).pooler_output.detach()
    monkeypatch.setattr(
        semi_supervised, "class_name_embeddings", lambda *_: torch.nn.functional.normalize(vectors)
    )
    monkeypatch.setattr(
        proposal_inputs, "outside_classes", lambda cosines: torch.arange(len(cosines)) < 5
    )
    build(root, "propose", train={"model": str(siglip)})
    assert len(groups(root)) == 55
    assert np.mean([label == names[truth_of(p)] for p, label in groups(root).items()]) > 0.7
    assert pipeline_alex.load(model_of(root)).classes == names
    questions = json.loads((root / "results/propose/questions.json").read_text())["questions"]
    assert "sample" in {row[0] for one in questions for row in one["options"][0]["rows"]}


@pytest.mark.parametrize(
    ("task", "images", "changes", "message"),
    [
        ("classify", 20, {}, "init --classes"),
        ("classify", 20, {"index": {"classes": ["a", "b"]}}, "also reads words"),
        ("match", 20, {"index": {"classes": ["a", "b"]}}, "for the task classify"),
        ("match", 20, {"train": {"model": "convnet"}}, "pretrained encoder"),
        ("match", 3, {}, "3 images, many with no label"),
    ],
)
def test_a_start_that_cannot_work_says_what_would(start, tmp_path, task, images, changes, message):
    write_flat(start(tmp_path, task) / "photos", images, 1)
    with pytest.raises(PipelineError, match=message):
        build(tmp_path, **changes)
