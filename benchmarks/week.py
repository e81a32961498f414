"""A shop's week: how many answers `review filed.csv` needs to file every new photo.

    python benchmarks/week.py DATA --products 15 --colourways 30 --minutes 2

DATA is a match project, or anything that `init --task match` reads. Whole products, and single
colours of other products, are held out as the week's photos. A model is trained on the rest.
"""

import shutil
from collections import defaultdict

import numpy as np
from measuring import absolute, argument_parser, command, init, scratch_folder, write_csv

from pipeline_alex.serving.labelled import LabelledImages


def held_out(entries, options):
    """Where the data names no colours, each photo counts as one."""
    random, colours = np.random.default_rng(options.seed), defaultdict(lambda: defaultdict(list))
    for entry in entries:
        colours[entry.label][entry.variant or entry.path].append(entry)
    order = random.permutation(sorted(colours)).tolist()
    week = [e for label in order[: options.products] for c in colours[label].values() for e in c]
    several = [label for label in order[options.products :] if len(colours[label]) > 1]
    for label in several[: options.colourways]:
        week += colours[label][random.choice(sorted(colours[label]))]
    return [week[number] for number in random.permutation(len(week))]


def prepare(folder, options):
    """Writes the shop's export and the week's photos. Returns each of those photos' entry."""
    images = LabelledImages(options.data)
    entries = [entry for entry in images.labelled if entry.used]
    week = {f"IMG_{n:04}.jpg": entry for n, entry in enumerate(held_out(entries, options))}
    kept = {e.file: e for e in entries if e.file not in {own.file for own in week.values()}}
    for place, photos in (("new", week), ("export", kept)):
        for name, entry in photos.items():
            (folder / place / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(images.root / entry.file, folder / place / name)
    rows = ([e.file, e.label, e.variant, e.columns.get("name", "")] for e in kept.values())
    write_csv(folder / "export/products.csv", ["image", "product", "colour", "name"], rows)
    return week


def main(folder, options):
    prepare(folder, options)
    init(folder / "shop", folder / "export", "match", "--minutes", options.minutes)
    command(["pipeline-alex", "train"], folder / "shop")
    command(["pipeline-alex", "assign", "../new", "--out", "filed.csv"], folder / "shop")


if __name__ == "__main__":
    parser = argument_parser(__doc__, keep=True)
    parser.add_argument("data", type=absolute, metavar="DATA")
    parser.add_argument("--products", type=int, default=15, help="to hold out")
    parser.add_argument("--colourways", type=int, default=30, help="to hold out")
    parser.add_argument("--minutes", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with scratch_folder(options.keep) as folder:
        main(folder, options)
