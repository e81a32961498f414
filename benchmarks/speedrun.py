"""How soon `speedrun` reaches what `bn-inception` has after 15 minutes.

Both are scored on the same val split, in short epochs. Time spent validating is left out.
"""

from measuring import (
    absolute,
    argument_parser,
    command,
    read_csv,
    scratch_folder,
    training_seconds,
    write_config,
)

from pipeline_alex.config.loading import merged
from pipeline_alex.project.init import read_recipe

SECONDS, EPOCH_SIZE = 900, 4096


def trained(root, images, recipe, **train):
    """Each epoch's seconds of training so far, and its val top-1."""
    train |= {"epoch_size": EPOCH_SIZE, "device": "cpu"}
    settings = merged(read_recipe(recipe), {"index": {"val": 0.02}, "train": train})
    command(["pipeline-alex", "train"], write_config(root, images, **settings))
    scores = [float(row["val_score"]) for row in read_csv(root / "results/train/history.csv")]
    spent = training_seconds(root)
    each = (spent["computing"] + spent["waiting for data"]) / len(scores)
    return [(each * number, score) for number, score in enumerate(scores, 1)]


def main(root, images):
    # The recipe lowers its rate every two passes over the data, and 15 minutes are not that many.
    first = trained(root, images, "bn-inception", epochs=1, schedule="constant")
    epochs = round(SECONDS / first[0][0])
    slow = trained(root, images, "bn-inception", epochs=epochs, schedule="constant")
    seconds, goal = slow[-1][0], max(score for _, score in slow)
    print(f"bn-inception: val top-1 {goal:.3f} within {seconds:.0f} s")
    fast = trained(root, images, "speedrun", epochs=4)
    print(f"speedrun: val top-1 {fast[-1][1]:.3f} after {fast[-1][0]:.0f} s")
    for when, score in fast:
        if score >= goal:
            print(f"it had {score:.3f} after {when:.0f} s, {seconds / when:.1f} times sooner")
            break


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("images", type=absolute, help="CIFAR-10, as {train,test}/<class>/")
    options = parser.parse_args()
    with scratch_folder() as folder:
        main(folder / "project", options.images)
