"""`assign` on the photos that people really send, with a trained match project's model.

One photo each of some held-out products is filed against all the project's other photos. A third
of those products are left out of the catalogue. Each photo is tried as it is and under everyday
changes, which are written here and are not the ones that the model is calibrated on. The baseline
is the model's plain cosine.
"""

import io
import tempfile
from pathlib import Path

import numpy as np
from measuring import (
    absolute,
    argument_parser,
    print_header,
    print_row,
    read_csv,
    timed,
    write_csv,
)
from PIL import Image, ImageEnhance, ImageOps

import pipeline_alex
from pipeline_alex.workspace import Project


def loose_box(photo, scene, random):
    """The photo lies in a scene, and the box is drawn 3% to 10% too wide on each side."""
    left, top, right, bottom = (random.uniform(0.03, 0.1, 4) * (photo.size * 2)).astype(int)
    canvas = scene.resize((2 * photo.width, 2 * photo.height))
    x, y = photo.width // 2, photo.height // 2
    canvas.paste(photo, (x, y))
    return canvas.crop((x - left, y - top, x + photo.width + right, y + photo.height + bottom))


def margin(photo, scene, random):
    return ImageOps.expand(photo, int(random.uniform(0.1, 0.3) * photo.width), "white")


def crop(photo, scene, random):
    width, height = (np.array(photo.size) * random.uniform(0.82, 0.92)).astype(int)
    x, y = random.integers((photo.width - width + 1, photo.height - height + 1))
    return photo.crop((x, y, x + width, y + height))


def tilt(photo, scene, random):
    degrees = random.uniform(4, 10) * random.choice((-1, 1))
    return photo.rotate(
        degrees, Image.Resampling.BILINEAR, random.random() < 0.5, fillcolor="white"
    )


def dimmer_light(photo, scene, random):
    darker = ImageEnhance.Brightness(photo).enhance(random.uniform(0.6, 0.8))
    return ImageEnhance.Contrast(darker).enhance(0.9)


def saved_again(photo, scene, random):
    return photo


CHANGES = (loose_box, margin, crop, tilt, dimmer_light)


class Bench:
    def __init__(self, options, scratch):
        self.scratch = scratch
        self.options, self.root = options, Project.open(options.project).images
        self.model = pipeline_alex.load(options.project / "results/train/model.pt")
        rows = read_csv(options.project / "results/pack/manifest.csv")
        self.photos = [row for row in rows if row["status"] == "used"]
        self.held_out = [row for row in self.photos if row["split"] in options.splits]
        self.scenes = sorted(options.scenes.rglob("*.jpg"))
        self.random = np.random.default_rng(0)

    def catalogue(self, photos, more=()):
        table = Path(tempfile.mkdtemp(dir=self.scratch))
        rows = [(self.root / row["path"], row["label"]) for row in photos]
        write_csv(table / "catalogue.csv", ("path", "product_id"), [*rows, *more])
        return pipeline_alex.Catalogue(self.model, table / "catalogue.csv")

    def changed(self, row, change):
        scene = Image.open(self.random.choice(self.scenes)).convert("RGB")
        photo, saved = Image.open(self.root / row["path"]).convert("RGB"), io.BytesIO()
        change(photo, scene, self.random).save(saved, "JPEG", quality=85)
        return saved.getvalue()

    def one_of_each(self):
        """A photo of each held-out product that has another variant."""
        by_label = {}
        for row in self.random.permutation(self.held_out):
            by_label.setdefault(row["label"], []).append(row)
        rows = [own[0] for own in by_label.values() if len(set(map(variant_of, own))) > 1]
        return rows[: self.options.products]

    def score(self, name, catalogue, images, rows):
        found, seconds = timed(catalogue.assign, images)
        labels = np.array([row["label"] for row in rows])
        is_catalogued = np.isin(labels, catalogue.labels)
        index = catalogue.index
        cosines = self.model.embed(images) @ index.items.photos.embeddings.T
        return Filed(
            name,
            is_catalogued=is_catalogued,
            by_cosine=labels == [index.entries[row].label for row in cosines.argmax(axis=1)],
            right=labels == [one.label for one in found],
            decision=np.array([one.decision for one in found]),
            confidence=np.array([one.confidence for one in found]),
            seconds=np.full(len(rows), seconds / len(rows)),
        )

    def everyday(self, catalogue, rows):
        """The changes take turns, each photo getting `--changes` of them."""
        self.score("as they are", catalogue, [self.root / r["path"] for r in rows], rows).print()
        parts = []
        for number, change in enumerate(CHANGES):
            own = [r for n, r in enumerate(rows) if (n + number) % 5 < self.options.changes]
            images = [self.changed(row, change) for row in own]
            parts.append(self.score(change.__name__.replace("_", " "), catalogue, images, own))
            parts[-1].print()
        Filed.joined("all changes", parts).print()


class Filed:
    def __init__(self, name, **columns):
        self.name, self.columns = name, columns

    @classmethod
    def joined(cls, name, parts):
        names = parts[0].columns
        return cls(name, **{key: np.concatenate([p.columns[key] for p in parts]) for key in names})

    def print(self):
        c = self.columns
        catalogued, known = c["is_catalogued"], c["decision"] == "known"
        shares = (
            c["by_cosine"][catalogued],
            c["right"][catalogued],
            known[catalogued],
            c["decision"][catalogued] == "new",
            c["decision"][~catalogued] == "new",
            c["right"][known],
            c["confidence"] - c["right"],
            c["seconds"],
        )
        print_row(self.name, len(known), *(f"{x.mean():.3f}" if len(x) else "" for x in shares))


def variant_of(row):
    return row["label"], row["variant"] or row["path"]


def heading(title, catalogue):
    print(f"\n{title}: {len(catalogue):,} photos of {len(catalogue.labels):,} products\n")
    print_header(
        "queries",
        "photos",
        "right first, by cosine",
        "right first",
        "`known`",
        "catalogued, but `new`",
        "absent, and `new`",
        "precision of `known`",
        "confidence less accuracy",
        "CPU seconds a photo",
    )


def other_colours(bench):
    rows = bench.one_of_each()
    hidden, absent = set(map(variant_of, rows)), {row["label"] for row in rows[::3]}
    kept = [r for r in bench.photos if variant_of(r) not in hidden and r["label"] not in absent]
    if bench.options.own_split:
        kept = [row for row in kept if row["split"] in bench.options.splits]
    heading("Another colour", catalogue := bench.catalogue(kept))
    bench.everyday(catalogue, rows)


def own_photos(bench):
    rows = bench.one_of_each()
    heading("The catalogue's own photos", catalogue := bench.catalogue(bench.photos))
    bench.everyday(catalogue, rows)
    bench.score(
        "saved again", catalogue, [bench.changed(r, saved_again) for r in rows], rows
    ).print()


def other_side(bench):
    front, back = bench.options.views
    catalogue = bench.catalogue([row for row in bench.photos if front in row["path"]])
    heading(f"Photos named {back}, against those named {front}", catalogue)
    rows = [row for row in bench.held_out if back in row["path"]]
    bench.score(back, catalogue, [bench.root / row["path"] for row in rows], rows).print()


def new_kind(bench):
    """Each of these photos in turn is added as a product, and the others are filed."""
    paths, parts = bench.options.new_kind, []
    for added in paths:
        catalogue = bench.catalogue(bench.photos, [(added, "added")])
        others = [path for path in paths if path != added]
        parts.append(bench.score("", catalogue, others, [{"label": ""}] * len(others)))
    known = np.concatenate([part.columns["decision"] == "known" for part in parts])
    print(f"\nA new kind of product: {known.sum()} of {len(known)} other products are `known`")


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("project", type=absolute)
    parser.add_argument("scenes", type=absolute, help="a folder of any JPEG photos")
    parser.add_argument("--splits", nargs="+", default=["test"], help="that the queries come from")
    parser.add_argument("--products", type=int, default=300)
    parser.add_argument("--changes", type=int, default=1, help="of the five, for each photo")
    parser.add_argument("--own-split", action="store_true", help="search only those splits")
    parser.add_argument("--own-photos", action="store_true", help="also change catalogue photos")
    parser.add_argument("--views", nargs=2, metavar=("FRONT", "BACK"), help="words in file names")
    parser.add_argument("--new-kind", nargs="+", type=absolute, help="a photo of each product")
    options = parser.parse_args()
    # The user's feature cache is used, since it holds the project's features.
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, scratch)
        other_colours(bench)
        if options.own_photos:
            own_photos(bench)
        if options.views:
            other_side(bench)
        if options.new_kind:
            new_kind(bench)
