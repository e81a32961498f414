import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, average_precision_score, f1_score, log_loss

from pipeline_alex import PipelineError
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.history import Draw
from pipeline_alex.dataset.splits import assign_splits
from pipeline_alex.dataset.tags import label_of, tags_of
from pipeline_alex.tasks.tag import TASK, fit, heads
from pipeline_alex.tasks.tag.calibration import calibrate
from pipeline_alex.tasks.tag.columns import TagColumn, columns_of, truth_of
from pipeline_alex.tasks.tag.label_issues import cell_issues, cross_fit
from pipeline_alex.tasks.tag.losses import column_loss, error_rate, total_loss
from pipeline_alex.tasks.tag.scores import TagPredictions


def column(name, size, exclusive):
    return TagColumn(name=name, tags=[f"{name}={n}" for n in range(size)], exclusive=exclusive)


def one_hot(labels, size):
    return np.eye(size, dtype=np.int8)[labels]


def floats(values):
    return torch.tensor(values, dtype=torch.float32)


def test_a_blank_cell_is_unknown_and_a_missing_plain_tag_is_a_no():
    labels = ["c=red|m=silk|m=wool|x", "c=blue|?x", "(none)"]
    columns = columns_of(labels)
    assert [(c.tags, c.exclusive) for c in columns] == [
        (["x"], False),
        (["c=blue", "c=red"], True),
        (["m=silk", "m=wool"], False),
    ]
    assert truth_of(columns, [*labels, "", "c=pink"]).tolist() == [
        [1, 0, 1, 1, 1],
        [-1, 1, 0, -1, -1],
        [0, -1, -1, -1, -1],
        [-1] * 5,
        [0, 0, 0, -1, -1],
    ]
    assert columns_of(["hat", "cap"])[0].exclusive


@given(st.integers(0, 1000))
def test_the_scores_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    kinds = random.integers(3, size=60)
    truth = np.hstack([one_hot(kinds, 3), (random.random((60, 4)) < 0.4).astype(np.int8)])
    values = (random.random(truth.shape) + 0.3 * truth).round(1).astype(np.float32)  # with ties
    predicted, columns = values > 0.6, [column("c", 3, True), column("m", 4, False)]
    answered = np.where(predicted[:, :3].any(axis=1), values[:, :3].argmax(axis=1), -1)  # or none
    assert TagPredictions(columns, values, predicted, truth).scores() == pytest.approx(
        {
            "mean_average_precision": average_precision_score(truth, values),
            "micro_f1": f1_score(truth, predicted, average="micro"),
            "macro_f1": f1_score(truth, predicted, average="macro"),
            "image_f1": f1_score(truth, predicted, average="samples"),
            "exact_match": accuracy_score(truth, predicted),
            "accuracy_c": accuracy_score(kinds, answered),
        }
    )
    truth[:10, :3], truth[50:, 3:], truth[:50, 6] = -1, -1, 0  # so no image has the last tag
    known = truth >= 0
    tags = [(truth[k, t], values[k, t], predicted[k, t]) for t, k in enumerate(known.T[:6])]
    found = TagPredictions(columns, values, predicted, truth).scores()
    del found["image_f1"]
    assert found.pop("exact_match") == pytest.approx(
        ((predicted == truth) | ~known).all(axis=1).mean()
    )
    assert found == pytest.approx(
        {
            "mean_average_precision": np.mean([average_precision_score(*t[:2]) for t in tags]),
            "micro_f1": f1_score(truth[known], predicted[known]),
            "macro_f1": np.mean([f1_score(t[0], t[2]) for t in tags]),
            "accuracy_c": accuracy_score(kinds[10:], answered[10:]),
        }
    )


def test_intervals_hold_the_true_scores_although_a_products_photos_agree():
    def predictions(seed, products, photos):
        random = np.random.default_rng(seed)
        truth = (random.random((products, 4)) < 0.3).astype(np.int8)
        values = (random.normal(size=truth.shape) + 1.5 * truth).astype(np.float32)
        arrays = (array.repeat(photos, axis=0) for array in (values, values > 0.8, truth))
        return TagPredictions([column("m", 4, False)], *arrays)

    true, units = predictions(0, 200_000, 1).scores(), np.arange(80).repeat(5)
    found = [predictions(seed, 80, 5).intervals(units, 100) for seed in range(1, 151)]
    for name, score in true.items():
        low, high = np.array([intervals[name] for intervals in found]).T
        assert np.mean((low < score) & (score < high)) >= 0.88
        assert np.mean(high - low) < 0.25


@pytest.mark.parametrize("exclusive", [True, False])
def test_the_loss_is_the_likelihood_of_the_filled_cells(exclusive):
    logits = torch.tensor(np.random.default_rng(0).normal(size=(9, 3))).requires_grad_()
    truth = one_hot(np.arange(9) % 3, 3)
    truth[6:] = -1
    loss = column_loss(column("c", 3, exclusive), logits, torch.from_numpy(truth))
    probabilities = logits[:6].softmax(dim=1) if exclusive else logits[:6].sigmoid().flatten()
    known = truth[:6] if exclusive else truth[:6].flatten()
    assert loss.item() == pytest.approx(log_loss(known, probabilities.detach(), normalize=False))
    loss.backward()
    assert not logits.grad[6:].any()


@pytest.fixture
def classes():
    random, labels = np.random.default_rng(0), np.arange(300) % 4
    points = random.normal(size=(4, 8))[labels] + 2 * random.normal(size=(300, 8))
    points = points @ random.normal(size=(8, 8))
    return heads.PcaSpace.of(floats(points - points.mean(axis=0)), slice(None)), labels


def test_the_discriminant_equals_scikit_learns(classes):
    space, labels = classes
    truth = torch.from_numpy(one_hot(labels, 4))
    [(weight, bias)] = heads.closed_form_heads(space, column("c", 4, True), truth, [1e-7])
    theirs = LinearDiscriminantAnalysis("lsqr").fit(space.train, labels).predict_proba(space.train)
    assert (space.train @ weight.T + bias).softmax(dim=1).numpy() == pytest.approx(theirs, abs=0.01)


def test_the_joint_regression_equals_scikit_learns_on_each_column(classes):
    space, labels = classes
    truth = np.hstack([one_hot(labels, 4), (labels[:, None] > 1).astype(np.int8)])
    truth[:100, 4] = -1
    columns = [column("c", 4, True), column("m", 1, False)]
    weight, bias = next(heads.logistic_heads(space, columns, torch.from_numpy(truth)))
    logits, points = space.train @ weight.T + bias, space.train.numpy()
    peer = LogisticRegression(C=1 / 0.3, tol=1e-6)
    expected = peer.fit(points, labels).predict_proba(points)
    assert logits[:, :4].softmax(dim=1).numpy() == pytest.approx(expected, abs=0.01)
    expected = peer.fit(points[100:], truth[100:, 4]).predict_proba(points)[:, 1]
    assert logits[:, 4].sigmoid().numpy() == pytest.approx(expected, abs=0.01)


def test_each_column_takes_the_view_that_tells_it():
    random = np.random.default_rng(0)
    colour, shape = random.integers(3, size=(2, 400))
    faint = 0.01 * (random.normal(size=(3, 10))[colour] + 0.5 * random.normal(size=(400, 10)))
    loud = random.normal(size=(3, 300))[shape] + 2 * random.normal(size=(400, 300))
    features = floats(np.hstack([faint, loud]))
    truth = torch.from_numpy(np.hstack([one_hot(colour, 3), one_hot(shape, 3)]))
    features -= features.mean(dim=0)
    train, val = (fit.Examples(features[r], truth[r]) for r in (slice(100), slice(100, 200)))

    def accuracies(widths):
        columns = [column("colour", 3, True), column("shape", 3, True)]
        found = fit.fit_probe(columns, train, val, widths, quick=False)
        logits = (features @ found.projection @ found.weight.T + found.bias).view(400, 2, 3)
        return ([colour, shape] == logits.argmax(dim=2).numpy().T)[:, 200:].mean(axis=1)

    assert accuracies([10, 300]).min() > 0.95
    assert accuracies([310])[0] < 0.5


def test_confidences_become_honest_and_thresholds_beat_one_half():
    random = np.random.default_rng(0)
    true = random.normal([-3, -1.5, 0], [1.5, 0.7, 3], size=(6000, 3))
    probabilities = 1 / (1 + np.exp(-true))
    truth = (random.random(true.shape) < probabilities).astype(np.int8)
    logits, columns = floats(true * [4, 6, 3] + [2, -3, 0]), [column("m", 3, False)]
    calibration = calibrate(columns, logits[:3000], truth[:3000], np.arange(3000))
    found = calibration.probabilities(logits[3000:]).numpy()
    assert np.abs(found - probabilities[3000:]).mean(axis=0).max() < 0.025
    ours, half = (
        f1_score(truth[3000:], predicted, average="macro")
        for predicted in (calibration.applying(found), found > 0.5)
    )
    assert ours > half + 0.05


def test_wrong_cells_are_doubted_and_a_column_that_photos_cannot_tell_is_not():
    random, products = np.random.default_rng(0), np.arange(600) // 3
    kinds, on_sale = random.integers(4, size=200)[products], (random.random(200) < 0.15)[products]
    features = random.normal(size=(4, 40))[kinds] + random.normal(size=(200, 40))[products]
    given = np.where(products < 5, (kinds + 1) % 4, kinds)
    truth = np.hstack([one_hot(given, 4), one_hot(on_sale * 1, 2)])
    kind, sale = column("kind", 4, True), column("sale", 2, True)
    logits = cross_fit([kind, sale], floats(features - features.mean(0)), truth, products).logits
    probabilities = calibrate([kind, sale], logits, truth, products).probabilities(logits).numpy()
    found = {
        image: cell.argmax()
        for image, cell, _ in cell_issues(kind, probabilities[:, :4], truth[:, :4])
    }
    assert found == dict(enumerate(kinds[:15]))
    assert not list(cell_issues(sale, probabilities[:, 4:], truth[:, 4:]))


@pytest.mark.parametrize("seed", range(5))
def test_rare_tags_reach_every_split_that_they_can_and_products_stay_whole(seed):
    tags = {product: ["common"] for product in range(120)}
    rare = {"a": (0, 1, 2), "b": (2, 3, 4, 5), "c": (6, 7), "d": (0,), "e": (7, 8, 9)}
    for tag, products in rare.items():
        for product in products:
            tags[product].append(tag)
    entries = [
        Entry(f"{product}-{n}.jpg", label_of(own), group=str(product))
        for product, own in tags.items()
        for n in range(2)
    ]
    assign_splits(entries, TASK, Draw(seed, 0.1, 0.1, "image"))
    assert len({(entry.group, entry.split) for entry in entries}) == 120
    for tag, products in rare.items():
        splits = {entry.split for entry in entries if tag in tags_of(entry.label)}
        assert splits == set(("train", "val", "test")[: len(products)]), tag


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("c=blue", "c=blue|m=silk|x"),
        ("m=wool|cotton", "c=red|m=cotton|m=wool|x"),
        ("c=", "m=silk|x"),
        ("t=hat|c=blue", "c=blue|m=silk|t=hat|x"),
        ("y|?z", "c=red|m=silk|y|?z"),
        ("(none)", "c=red|m=silk"),
    ],
)
def test_an_answer_changes_only_the_columns_that_it_names(answer, expected):
    assert TASK.amended("c=red|m=silk|x", answer) == expected


def test_too_many_tags_are_refused_with_the_column_to_blame():
    with pytest.raises(PipelineError, match=r"5,001 tags, 5,000 of them in 'code'.*limit"):
        TASK.check_split("train", {f"code={n}|c=red": [] for n in range(5000)})


def test_the_audit_points_at_columns_that_will_not_answer_as_meant():
    sizes = {"c=red|sale=yes": 100, "c=blue": 100, "c=blue|c=pink": 1}
    splits = {label: {"train" if size > 1 else "val"} for label, size in sizes.items()}
    found = list(TASK.label_findings(sizes, splits).values())
    assert found == [["c=pink (1)"], ["c=pink"], ["sale=yes"], ["c (1 image)"]]


def test_a_step_waits_for_no_value_and_stays_on_the_device():
    columns = [column("c", 3, True), column("m", 2, False)]
    logits, truth = torch.zeros(4, 5, device="meta"), torch.zeros(4, 5, device="meta").char()
    assert total_loss(columns, logits, truth, 0.1).is_meta
    assert error_rate(columns, logits, truth).is_meta
