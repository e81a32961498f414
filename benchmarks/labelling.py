"""Starting with no labels, finding wrong ones, and what a reviewer's answers buy.

    python benchmarks/labelling.py groups SHOP      # pair F1, and the rerun against the first run
    python benchmarks/labelling.py names CLASSES    # top-1 from the class names alone
    python benchmarks/labelling.py issues DATA --task match --share 0.02
    python benchmarks/labelling.py merges SHOP --share 0.01
    python benchmarks/labelling.py reviewer DATA --task classify

The data is {train,test}/<label>/<photo>. `--like PROJECT` takes a finished project's packed size
and feature sources, and uses your feature cache, which saves encoding the images again.
`issues --task classify` needs cleanlab.
"""

import json
import shutil
from collections import Counter

import numpy as np
from measuring import (
    USER_CACHE,
    absolute,
    argument_parser,
    init,
    read_csv,
    scratch_folder,
    snakemake,
    use_cache,
)
from sklearn.metrics.cluster import pair_confusion_matrix

import pipeline_alex
from pipeline_alex.config.stored import stored_settings
from pipeline_alex.dataset.corrections import CHECK, CONFIRM, RIGHT, SAMPLE
from pipeline_alex.engine.runner import bring_up_to_date
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.packing.packed import Packed
from pipeline_alex.review.answering import AlreadyAnswered
from pipeline_alex.review.proposal_inputs import proposal_inputs
from pipeline_alex.review.session import Review
from pipeline_alex.workspace import Project

ANSWERS = (100, 300, 1000)


def photos_in(folder):
    return {path: path.parent.name for path in sorted(folder.glob("*/*"))}


def settings_like(root):
    """Those under which a project's cached features serve again."""
    checkpoint = Checkpoint.read(root / "results/train/model.pt")
    settings = {
        "pack.size": checkpoint.spec.framing.size,
        "train.views": [stored_settings(source) for source in checkpoint.choice.views],
        "train.mirror_average": checkpoint.spec.mirror_average,
    }
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]


def new_project(folder, options, task, *words):
    """Over `folder`/photos."""
    root, settings = folder / "project", options.set
    if options.like:
        use_cache(USER_CACHE)
        settings = settings + settings_like(options.like)
    init(root, folder / "photos", task, "--minutes", options.minutes, *words, settings=settings)
    return root


def flat_project(folder, options, task, split):
    """Also each photo's true label, which its name does not give away."""
    photos, truth = photos_in(options.data / split), {}
    (folder / "photos").mkdir()
    for path, number in zip(photos, np.random.default_rng(0).permutation(len(photos)), strict=True):
        name = f"{number:06}{path.suffix}"
        truth[name] = photos[path]
        shutil.copy(path, folder / "photos" / name)
    names = ["--classes", ",".join(sorted(set(truth.values())))] if task == "classify" else []
    return new_project(folder, options, task, *names), truth


def propose(root):
    bring_up_to_date(Project.open(root), "propose")


def quality(root, truth, task):
    """Of the whole folder as it is now sorted, by answers and proposals: pair F1, or top-1."""
    said = {row["path"]: row["label"] for row in read_csv(root / "results/pack/manifest.csv")}
    for row in read_csv(root / "results/propose/proposals.csv"):
        said[row["path"]] = said[row["path"]] or row["label"]
    true, found = list(truth.values()), [said[path] for path in truth]
    if task == "classify":
        return np.mean(np.array(true) == found)
    (_, extra), (missed, right) = pair_confusion_matrix(true, found)
    return 2 * right / (2 * right + extra + missed)


def top1(root, folder):
    photos, model = photos_in(folder), pipeline_alex.load(root / "results/train/model.pt")
    predicted = [prediction.label for prediction in model.predict(list(photos))]
    return np.mean(np.array(predicted) == list(photos.values()))


def reply(question, truth, meaning):
    """What a person who knows the true labels would give. `meaning` is each label's true one."""
    action, _, name = question.options[0].rows[0]
    shown = [truth[picture.path] for picture in question.pictures]
    if action == CHECK:
        return {"option": int((shown[0] == shown[1]) != (name == RIGHT))}
    if question.text.startswith("Which class"):
        return {"typed": shown[0]}
    if action not in (CONFIRM, SAMPLE):  # a merge
        return {"option": int(shown[0] != shown[-1])}
    asked = [truth[path] for path in question.about]
    wanted, count = Counter(asked).most_common(1)[0]
    if name not in meaning and count == 1 and len(asked) > 1:
        return {"option": 1}
    wanted = meaning.setdefault(name, wanted)
    if wanted not in asked:
        return {"option": 1}
    return {"taken_out": [number for number, label in enumerate(asked) if label != wanted]}


def answer(root, truth, meaning, count, random=None):
    """Returns how many answers it gave. With `random`, the same questions come shuffled."""
    review, given = Review(Project.open(root)), 0
    questions = list(review.open_questions(review.run).items())
    for number in random.permutation(len(questions)) if random else range(len(questions)):
        key, question = questions[number]
        known = dict(meaning)
        try:
            review.answer(key, **reply(question, truth, known))
        except AlreadyAnswered:
            continue
        meaning |= known
        given += 1
        if given == count:
            break
    return given


def groups(folder, options):
    (root, truth), seconds = flat_project(folder, options, "match", "test"), []
    for answers in (0, 100):
        if answers:
            answer(root, truth, {}, answers)
        seconds.append(snakemake(root).cpu_seconds)
        score = quality(root, truth, "match")
        print(
            f"{answers} answers: pair F1 {score:.3f}, in {seconds[-1]:.0f} CPU seconds", flush=True
        )
    print(f"the rerun took {seconds[1] / seconds[0]:.2f} of the first run")


def names(folder, options):
    root, truth = flat_project(folder, options, "classify", "train")
    propose(root)
    proposals = read_csv(root / "results/propose/proposals.csv")
    confidence = np.mean([float(row["confidence"]) for row in proposals])
    right = quality(root, truth, "classify")
    print(f"proposals right: {right:.3f}, with a mean confidence of {confidence:.3f}")
    print(f"test top-1: {top1(root, options.data / 'test'):.3f}")


def issues(folder, options):
    shutil.copytree(options.data, folder / "photos")
    photos, random = photos_in(folder / "photos/train"), np.random.default_rng(0)
    labels, moved = sorted(set(photos.values())), set()
    for path in random.permutation(list(photos))[: round(options.share * len(photos))]:
        other = random.choice([label for label in labels if label != photos[path]])
        path.rename(path.parents[1] / other / path.name)
        moved.add(f"train/{other}/{path.name}")
    root = new_project(folder, options, options.task)
    propose(root)
    proposals = read_csv(root / "results/propose/proposals.csv")
    found = {"pipeline-alex": [row["path"] for row in proposals]}
    if options.task == "classify":
        found["cleanlab"] = by_cleanlab(root)
    for name, paths in found.items():
        share = len(moved.intersection(paths[: 2 * len(moved)])) / len(moved)
        print(
            f"{name}: {share:.3f} of {len(moved)} wrong labels are among its first {2 * len(moved)}"
        )


def merges(folder, options):
    shutil.copytree(options.data, folder / "photos")
    items = [sorted(item.iterdir()) for item in sorted((folder / "photos/train").iterdir())]
    several, split = [photos for photos in items if len(photos) > 1], set()
    for number in np.random.default_rng(0).permutation(len(several)):
        if len(split) < options.share * len(items):
            item = several[number][0].parent
            twin = item.with_name(f"{item.name}b")
            twin.mkdir()
            for path in several[number][::2]:
                path.rename(twin / path.name)
            split.add(frozenset((item.name, twin.name)))
    root = new_project(folder, options, "match")
    propose(root)
    first = read_csv(root / "results/propose/merges.csv")[: 2 * len(split)]
    right = sum(frozenset((row["label"], row["into"])) in split for row in first)
    expected = sum(float(row["confidence"]) for row in first)
    print(f"{right} of {len(split)} are among the first {len(first)}; {expected:.1f} were expected")


def by_cleanlab(root):
    """On the same features, with the penalty that suits them best."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.model_selection import cross_val_predict

    project = Project.open(root)
    labelled = proposal_inputs(project, Packed(project.results("pack")), []).labelled
    features = (labelled.features / labelled.features.norm(dim=1).mean()).numpy()
    fits = (LogisticRegression(C=inverse, max_iter=300) for inverse in (1, 3, 10, 30))
    held_out = (
        cross_val_predict(fit, features, labelled.labels, method="predict_proba") for fit in fits
    )
    probabilities = min(held_out, key=lambda found: log_loss(labelled.labels, found))
    return [
        labelled.paths[n]
        for n in get_label_quality_scores(labelled.labels, probabilities).argsort()
    ]


def reviewer(folder, options):
    start, truth = flat_project(folder, options, options.task, options.split)
    propose(start)
    print(f"no answers: {quality(start, truth, options.task):.3f}", flush=True)
    for order, random in (("as asked", None), ("at random", np.random.default_rng(0))):
        root, given = shutil.copytree(start, folder / order), 0
        meaning = {name: name for name in truth.values() if options.task == "classify"}
        for total in ANSWERS:
            while given < total and (more := answer(root, truth, meaning, total - given, random)):
                given += more
                propose(root)
            print(f"{order}, {given} answers: {quality(root, truth, options.task):.3f}", flush=True)


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (groups, names, issues, merges, reviewer)}
    parser = argument_parser(__doc__, keep=True)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", type=absolute)
    parser.add_argument("--task", default="match")
    parser.add_argument("--share", type=float, default=0.02, help="of the labels, made wrong")
    parser.add_argument("--split", default="train", help="that the reviewer sorts")
    parser.add_argument("--minutes", default=15)
    parser.add_argument("--like", type=absolute)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    with scratch_folder(options.keep) as folder:
        measures[options.measure](folder, options)
