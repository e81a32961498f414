"""Merge proposals, on a Magento export in which some colourways are listed again.

    python benchmarks/merges.py EXPORT --draws 0 1 2

EXPORT is a folder with products.csv and the photos. In each draw, some products lose a colourway
to a new SKU. Its name is the same, or has the colour or a word added, or is spelt otherwise. A
third of the new listings have another price, and a third lack some attributes. Each draw is run
three times: with those names, as folders with no table, and with new names.
"""

import re
import shutil

import numpy as np
from labelling import new_project, propose
from measuring import (
    absolute,
    argument_parser,
    print_header,
    print_row,
    read_csv,
    scratch_folder,
    write_csv,
)

WORDS = ("New", "II", "2.0", "Limited Edition", "Classic", "Sale")
IMAGES = ("base_image", "small_image", "thumbnail_image", "additional_images")


def respelt(name, random):
    """With a letter lost, doubled or swapped, and perhaps other punctuation or capitals."""
    words = name.split()
    number = random.choice([n for n, word in enumerate(words) if len(word) > 3])
    word, at = words[number], random.integers(1, len(words[number]) - 1)
    slips = (word[at + 1 :], word[at] + word[at:], word[at + 1] + word[at] + word[at + 2 :])
    words[number] = word[:at] + slips[random.integers(3)]
    name = " ".join(words)
    return random.choice([name, name.upper(), re.sub(r"[^\w ]", "", name)])


def alike_name(name, colour, number, random):
    word = random.choice(WORDS)
    return (
        name,
        random.choice([f"{name} - {colour}", f"{colour} {name}", f"{name} ({colour})"]),
        random.choice([f"{name} {word}", f"{word} {name}"]),
        respelt(name, random),
    )[number % 4]


def new_name(name, colour, number, random):
    """Only the last word stays, which is the kind of garment."""
    return "".join(random.choice(list("aeiklmnorstu"), 7)).title() + " " + name.split()[-1]


def relisted(rows, count, naming, random):
    """The export's rows, and the pairs of SKUs that are one product."""
    by_sku, pairs = {row["sku"]: dict(row) for row in rows}, set()
    parents = [row for row in by_sku.values() if row["configurable_variations"]]
    for parent in random.permutation(parents):
        variations = parent["configurable_variations"].split("|")
        facts = [dict(fact.split("=") for fact in each.split(",")) for each in variations]
        # The parent keeps the colours that its own photos show.
        own = ",".join(parent[column] for column in IMAGES)
        colours = {f["color"] for f in facts if by_sku[f["sku"]]["base_image"] not in own}
        if not colours or len(pairs) == count:
            continue
        colour, sku = random.choice(sorted(colours)), f"X{random.integers(10**6):06}"
        name = naming(parent["name"], colour, len(pairs), random.spawn(1)[0])
        twin = parent | dict.fromkeys(IMAGES, "") | {"sku": sku, "name": name, "url_key": sku}
        if random.random() < 1 / 3:
            twin["price"] = f"{float(parent['price']) * random.uniform(0.7, 1.2):.0f}"
        if random.random() < 1 / 3:
            attributes = twin["additional_attributes"].split(",")
            twin["additional_attributes"] = ",".join(a for a in attributes if random.random() < 0.5)
        kept, moved = [], []
        for variation, fact in zip(variations, facts, strict=True):
            if fact["color"] != colour:
                kept.append(variation)
                continue
            child, ending = by_sku[fact["sku"]], fact["sku"].removeprefix(parent["sku"])
            child |= {"sku": sku + ending, "name": name + ending, "price": twin["price"]}
            moved.append(variation.replace(fact["sku"], child["sku"]))
        parent["configurable_variations"] = "|".join(kept)
        by_sku[sku] = twin | {"configurable_variations": "|".join(moved)}
        pairs.add(frozenset((parent["sku"], sku)))
    return list(by_sku.values()), pairs


def export_project(folder, options, draw, naming):
    shutil.copytree(options.export, folder / "photos", copy_function=shutil.copyfile)
    table, random = folder / "photos/products.csv", np.random.default_rng(draw)
    rows, pairs = relisted(read_csv(table), options.products, naming, random)
    write_csv(table, rows[0], (row.values() for row in rows))
    return new_project(folder, options, "match"), pairs


def folders_project(folder, options, like):
    """The same items, as a folder each."""
    for row in read_csv(like / "results/pack/manifest.csv"):
        if row["status"] == "used":
            (item := folder / "photos" / row["label"]).mkdir(parents=True, exist_ok=True)
            shutil.copy(options.export / row["path"], item)
    return new_project(folder, options, "match")


def measure(title, draw, root, pairs):
    propose(root)
    asked = read_csv(root / "results/propose/merges.csv")
    found = sum(frozenset((row["label"], row["into"])) in pairs for row in asked)
    expected = sum(float(row["confidence"]) for row in asked)
    shares = (f"{found / max(1, len(whole)):.2f}" for whole in (pairs, asked))
    print_row(title, draw, len(asked), f"{found} of {len(pairs)}", *shares, f"{expected:.1f}")


if __name__ == "__main__":
    parser = argument_parser(__doc__, keep=True)
    parser.add_argument("export", type=absolute)
    parser.add_argument("--draws", type=int, nargs="+", default=[0])
    parser.add_argument("--products", type=int, default=14, help="that are listed twice")
    parser.add_argument("--minutes", default=15)
    parser.add_argument("--like", type=absolute, help="as for labelling.py")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    print_header("names", "draw", "questions", "found", "recall", "precision", "expected")
    with scratch_folder(options.keep) as folder:
        for draw in options.draws:
            root, pairs = export_project(folder / f"alike-{draw}", options, draw, alike_name)
            measure("alike", draw, root, pairs)
            bare = folders_project(folder / f"folders-{draw}", options, root)
            measure("no table", draw, bare, pairs)
            measure("new", draw, *export_project(folder / f"new-{draw}", options, draw, new_name))
