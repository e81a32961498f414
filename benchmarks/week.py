"""A shop's week: how many answers `review filed.csv` needs to file every new photo.

    python benchmarks/week.py DATA --products 15 --colourways 30 --minutes 2

DATA is a match project, or anything that `init --task match` reads. Whole products, and single
colours of other products, are held out as the week's photos. A model is trained on the rest.
The answers come from the data's own labels, and go through the page's routes.
"""

import re
import shutil
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import requests
from measuring import (
    absolute,
    argument_parser,
    command,
    init,
    print_header,
    print_row,
    read_csv,
    scratch_folder,
    write_csv,
)

from pipeline_alex.dataset.entry import MODEL_LABELLED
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
    gone = {entry.file for entry in week.values()}
    kept = {entry.file: entry for entry in entries if entry.file not in gone}
    for place, photos in (("new", week), ("export", kept)):
        for name, entry in photos.items():
            (folder / place / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(images.root / entry.file, folder / place / name)
    rows = ([e.file, e.label, e.variant, e.columns.get("name", "")] for e in kept.values())
    write_csv(folder / "export/products.csv", ["image", "product", "colour", "name"], rows)
    return week


def reply(question, week, labels, counts):
    """What a person who knows the truth would send. `labels` are the products' in the project."""
    if not question["pictures"]:
        return {}
    shown = [week[Path(picture["path"]).name] for picture in question["pictures"]]
    product = shown[0].label
    out = [number for number, entry in enumerate(shown) if entry.label != product]
    counts["photos taken out of a group"] += len(out)
    given = {"taken_out": out, "colours": dict(enumerate(entry.variant for entry in shown))}
    if product not in labels:
        return given | {"new_product": {"name": f"New {product}"}}
    offered = [one["label"] for one in question["products"]]
    counts["answers that needed a search"] += labels[product] not in offered
    return given | {"product": labels[product]}


def answer_all(post, week, labels):
    """Returns some counts, and the page's last words."""
    counts = Counter(answers=0)
    while (page := post("questions", {}))["questions"]:
        question = page["questions"][0]
        given = reply(question, week, labels, counts)
        rows = post("answers", {"key": question["key"], **given})["rows"]
        labels |= {name.removeprefix("New "): label for what, label, name in rows if what == "name"}
        counts["answers"] += 1
    return counts, page["summary"]


def review(shop, week, labels):
    words = ["pipeline-alex", "review", "filed.csv", "--port", "0"]
    with subprocess.Popen(words, cwd=shop, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(m[0] for line in server.stderr if (m := re.search(r"http\S+", line)))

            def post(route, body):
                response = requests.post(address + route, json=body)
                response.raise_for_status()
                return response.json()

            return answer_all(post, week, labels)
        finally:
            server.terminate()


def outcome(shop, week, labels):
    """Counted from the project as the next command reads it, and not from the answers."""
    truth = {entry.content: entry.label for entry in week.values()}
    images = LabelledImages(shop).labelled
    filed = [entry for entry in images if entry.filed]
    wrong = [entry for entry in filed if entry.label != labels.get(truth[entry.content])]
    return {
        "photos filed": len(filed),
        "of them, model-labelled": sum(entry.source == MODEL_LABELLED for entry in filed),
        "of them, under the wrong product": len(wrong),
        "new products": len({e.label for e in filed} - {e.label for e in images if not e.filed}),
    }


def assign(shop, out):
    command(["pipeline-alex", "assign", "../new", "--out", out], shop)
    decisions = Counter(row["decision"] for row in read_csv(shop / out))
    return ", ".join(f"{count} {decision}" for decision, count in sorted(decisions.items()))


def main(folder, options):
    week, shop = prepare(folder, options), folder / "shop"
    init(shop, folder / "export", "match", "--minutes", options.minutes)
    command(["pipeline-alex", "train"], shop)
    found = {"photos": len(week), "assign's decisions": assign(shop, "filed.csv")}
    labels = {row["product"]: row["product"] for row in read_csv(folder / "export/products.csv")}
    counts, summary = review(shop, week, labels)
    found |= counts
    found["answers for each photo"] = f"{counts['answers'] / len(week):.2f}"
    found |= outcome(shop, week, labels)
    found["the next assign's decisions"] = assign(shop, "again.csv")
    print_header("", "")
    for row in found.items():
        print_row(*row)
    print(summary)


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
