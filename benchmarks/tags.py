"""One tag project against a classify project for each column.

Without images, garments are drawn. All the projects get the same splits and the same budget.
"""

import shutil

import numpy as np
from measuring import (
    absolute,
    argument_parser,
    command,
    init,
    print_header,
    print_row,
    read_csv,
    read_metrics,
    scratch_folder,
    use_cache,
    write_csv,
)

from pipeline_alex.dataset import demo
from pipeline_alex.dataset.tags import column_of, tags_of
from pipeline_alex.workspace import Project

DRAWN = ("colour", "kind", "length", "flare", "belt")
COLOURS = {
    "black": (50, 50, 50),
    "white": (200, 200, 200),
    "red": (190, 60, 60),
    "green": (60, 190, 60),
    "blue": (60, 60, 190),
    "yellow": (190, 190, 60),
    "purple": (190, 60, 190),
    "teal": (60, 190, 190),
}


def draw(folder, products):
    """Two photos of each product. A tenth of the cells are blank, and half the products test."""
    folder.mkdir(parents=True)
    rows = []
    for product, number in np.ndindex(products, 2):
        cut = np.random.default_rng(product).random(8)
        random = np.random.default_rng([product, number, 1])
        kind, name = demo._KINDS[product % 4], f"{product}-{number}.jpg"
        photo = demo._photo(kind, cut, random)
        photo.save(folder / name, quality=90)
        cloth = np.median(np.asarray(photo)[22:32, 27:37], axis=(0, 1))
        colour = min(COLOURS, key=lambda name: np.linalg.norm(cloth - COLOURS[name]))
        length = ("short", "middle", "long")[int(3 * cut[1])]
        flare = ("slim", "wide")[int(2 * cut[2])]
        belt = "belted" if cut[6] < 0.5 else "plain"
        cells = [c if random.random() > 0.1 else "" for c in (colour, kind, length, flare, belt)]
        split = (["train"] * 4 + ["val"] + ["test"] * 5)[product // 4 % 10]
        rows.append((name, f"p{product}", split, *cells))
    write_csv(folder / "table.csv", ("path", "product", "split", *DRAWN), rows)
    return folder


def run(root, images, task, minutes, settings):
    """The test scores, and the CPU seconds from `init` to the report."""
    use_cache(root.with_name(f"{root.name}-cache"))
    seconds = init(root, images, task, "--minutes", minutes, settings=settings).cpu_seconds
    seconds += command(["pipeline-alex", "evaluate"], root).cpu_seconds
    return read_metrics(root)["test"], seconds


def write_one_column(folder, images, manifest, column):
    """The images that have a value in this column, with that as their class."""
    folder.mkdir(parents=True)
    rows = []
    for row in manifest:
        for tag in tags_of(row["label"]):
            if column_of(tag) == column:
                path = images / row["path"]
                name = f"{len(rows)}{path.suffix}"
                shutil.copyfile(path, folder / name)
                rows.append((name, tag.partition("=")[2], row["split"]))
    write_csv(folder / "table.csv", ("path", "label", "split"), rows)
    return folder


def main(scratch, options):
    images = options.images or draw(scratch / "drawn", options.products)
    columns, root = options.columns or DRAWN, scratch / "tag"
    named = f"index.columns.label=[{', '.join(columns)}]"
    tag_scores, tag_seconds = run(root, images, "tag", options.minutes, [*options.set, named])
    config = Project.open(root).config
    settings = [*options.set, f"pack.size={list(config.pack.size)}"]
    if config.train.budget:
        settings.append(f"train.budget={config.train.budget}")
    used = [row for row in read_csv(root / "results/pack/manifest.csv") if row["status"] == "used"]
    print_header("column", "test images", "tag", "classify", "CPU time of tag, against it")
    for column in columns:
        folder = write_one_column(scratch / "tables" / column, images, used, column)
        project = scratch / f"classify-{column}"
        scores, seconds = run(project, folder, "classify", options.minutes, settings)
        print_row(
            column,
            scores["images"],
            f"{tag_scores[f'accuracy_{column}']:.3f}",
            f"{scores['top1']:.3f}",
            f"{tag_seconds:.0f} s / {seconds:.0f} s = {tag_seconds / seconds:.2f}",
        )


if __name__ == "__main__":
    parser = argument_parser(__doc__, keep=True)
    parser.add_argument("images", type=absolute, nargs="?")
    parser.add_argument("columns", nargs="*", help="each with one value per image")
    parser.add_argument("--products", type=int, default=1000, help="how many to draw")
    parser.add_argument("--minutes", default=1)
    parser.add_argument("--set", action="append", default=[], help="for every project")
    options = parser.parse_args()
    with scratch_folder(options.keep) as folder:
        main(folder, options)
