import numpy as np
import pytest
import torch
from support import build, clear_feature_cache, correct, manifest, photo, proposals, table

from pipeline_alex.tasks.classify import label_issues as of_classes
from pipeline_alex.tasks.label_noise import issue_probabilities
from pipeline_alex.tasks.match import label_issues as of_items


def clusters(labels, width, noise):
    random = torch.Generator().manual_seed(0)
    centres = torch.randn(labels.max() + 1, width, generator=random)
    features = centres[labels] + noise * torch.randn(len(labels), width, generator=random)
    return features - features.mean(dim=0)


def spoilt(labels, count):
    random, wrong = np.random.default_rng(0), labels.copy()
    moved = random.choice(len(labels), count, replace=False)
    wrong[moved] = (labels[moved] + random.integers(1, labels.max() + 1, count)) % (
        labels.max() + 1
    )
    return wrong, moved


def test_probabilities_are_calibrated_whatever_the_noise_rate():
    for share in (0.01, 0.15):
        random = np.random.default_rng(0)
        is_fault = random.random(20_000) < share
        ratios = 3 * (random.normal(3.0 * is_fault) - 1.5)  # of two Gaussians, three apart
        probabilities = issue_probabilities(ratios)
        assert probabilities.mean() == pytest.approx(is_fault.mean(), rel=0.15)
        assert is_fault[probabilities > 0.5].mean() == pytest.approx(
            probabilities[probabilities > 0.5].mean(), abs=0.08
        )


def test_wrong_classes_are_found_where_a_fit_could_learn_them_by_heart():
    labels = np.arange(200) % 5
    wrong, moved = spoilt(labels, 10)
    ratios, better = of_classes.find_label_issues(clusters(labels, 300, 3.0), wrong, 5)
    assert set(np.argsort(-ratios)[:10]) == set(moved)
    assert (better[moved] == labels[moved]).all()


def test_misfiled_photos_come_first_with_their_true_items():
    labels = np.arange(600) // 4
    wrong, moved = spoilt(labels, 12)
    found, *_ = of_items.find_label_issues(clusters(labels, 200, 1.0), wrong)
    assert set(found.subjects[:12]) == set(moved)
    assert (found.other_items[:12] == labels[found.subjects[:12]]).all()


def test_a_split_product_is_offered_and_clean_labels_are_left_alone():
    labels = np.arange(600) // 4
    features = clusters(labels, 200, 1.0)
    photos, twins, _ = of_items.find_label_issues(features, labels)
    assert max(photos.probabilities.max(), twins.probabilities.max()) < 0.1
    labels[:2] = 150
    _, twins, _ = of_items.find_label_issues(features, labels)
    assert {(a, b) for a, _, b in twins.over(0.3)} == {(0, 150), (150, 0)}


def test_cohesion_is_the_mean_cosine_between_an_items_photos():
    unit = torch.nn.functional.normalize(clusters(np.zeros(4, int), 10, 1.0) + 1)
    by_hand = ((unit @ unit.T).sum() - 4) / 12
    means, sizes = torch.stack([unit.mean(dim=0), unit[0]]), torch.tensor([4, 1])
    found = of_items._cohesion(means.numpy(), sizes.numpy(), usual=0.25)
    assert found == pytest.approx([float(3 * by_hand + 0.5 * 0.25) / 3.5, 0.25])


@pytest.fixture
def faulty(start, tmp_path):
    """A stray in train and one in test, and a product under two names in each."""
    for item in range(60):
        split = ("train", "train", "train", "train", "val", "test")[item % 6]
        for number in range(4):
            photo(tmp_path / f"photos/{split}/item{item}/{number}.png", item, number)
    for split, stray, host, twin in (("train", 0, 1, 2), ("test", 5, 11, 17)):
        photo(tmp_path / f"photos/{split}/item{host}/stray.png", stray, 9)
        for number in range(4, 7):
            photo(tmp_path / f"photos/{split}/twin{twin}/{number}.png", twin, number)
    build(start(tmp_path, "match"), "propose")
    return tmp_path


def test_looks_alone_doubt_the_items_of_train_and_val_but_never_of_test(faulty):
    doubts, merges = proposals(faulty, "doubtful"), table(faulty / "results/propose/merges.csv")
    assert [doubts[0]["path"], doubts[0]["label"]] == ["train/item1/stray.png", "item0"]
    assert not any(row["path"].startswith("test/") for row in doubts)
    assert [doubts[0]["product"], doubts[0]["present"]] == ["item1", "item1"]
    probabilities = [float(row["confidence"]) for row in doubts]
    assert probabilities == sorted(probabilities, reverse=True)
    assert [merges[0]["label"], merges[0]["into"]] == ["twin2", "item2"]
    assert "twin17" not in str(merges)

    clear_feature_cache()
    build(faulty, "propose", fresh=True)
    assert proposals(faulty, "doubtful") == doubts

    correct(faulty, "confirm,train/item1/stray.png,item1", "differ,item2,twin2")
    assert build(faulty, "propose") == ["index", "pack", "propose"]
    assert "stray" not in str(proposals(faulty, "doubtful"))
    assert "twin2" not in (faulty / "results/propose/merges.csv").read_text()

    correct(faulty, "confirm,train/item1/stray.png,item4", "confirm,train/item2/0.png,item5")
    build(faulty, "pack")
    rows = manifest(faulty)
    assert rows["train/item1/stray.png"]["split"] == "val"
    # It has been trained on, so it stays in train, and its new item is no longer scored.
    assert rows["train/item2/0.png"]["split"] == "train"
    assert {row["scored"] for path, row in rows.items() if "test/item5/" in path} == {"false"}
