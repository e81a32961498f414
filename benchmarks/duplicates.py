"""Precision and recall of near duplicates, on synthetic copies.

Copies of training photos are added to test, and so are look-alikes: a training photo gets one small
word, and its twin in test another.
"""

import shutil

import numpy as np
from measuring import absolute, argument_parser, command, read_csv, scratch_folder, write_config
from PIL import Image, ImageDraw

EACH = 100
COPIES = {  # scale, suffix, quality
    "JPEG 90": (1, "jpg", 90),
    "JPEG 60": (1, "jpg", 60),
    "WebP 80": (1, "webp", 80),
    "enlarged by half, JPEG 85": (1.5, "jpg", 85),
    "three quarters, JPEG 85": (0.75, "jpg", 85),
    "half size, JPEG 85": (0.5, "jpg", 85),
}
WORDS = "viola", "cello", "piano", "flute", "banjo", "organ", "sitar", "bugle"


def printed(image, word):
    """In letters a twenty-fifth of the height."""
    image, middle = image.copy(), (image.width // 2, image.height // 2)
    ink = "black" if image.convert("L").getpixel(middle) > 128 else "white"
    ImageDraw.Draw(image).text(middle, word, ink, anchor="mm", font_size=image.height / 25)
    return image


def add_copies(images):
    """The path of each copy with its kind and its original, and the look-alikes' paths."""
    random, copies, alike = np.random.default_rng(0), {}, set()
    originals = iter(random.permutation(sorted(images.glob("train/*/*.jpg"))))
    (images / "test/added").mkdir()
    for kind, (scale, suffix, quality) in COPIES.items():
        for _ in range(EACH):
            original = next(originals)
            image = Image.open(original).convert("RGB")
            path = f"test/added/copy{len(copies)}.{suffix}"
            size = [round(side * scale) for side in image.size]
            image.resize(size, Image.Resampling.LANCZOS).save(images / path, quality=quality)
            copies[path] = kind, str(original.relative_to(images))
    for number in range(EACH):
        original, path = next(originals), f"test/added/alike{number}.jpg"
        image = Image.open(original).convert("RGB")
        alike.add(path)
        for word, file in zip(random.permutation(WORDS), (original, images / path), strict=False):
            printed(image, word).save(file, quality=90)
    return copies, alike


def dropped(root):
    """The held-out images that are not scored, each with the training image that it copies."""
    command(["pipeline-alex", "pack"], root)
    return {
        row["path"]: row["reason"]
        for row in read_csv(root / "results/pack/manifest.csv")
        if row["split"] != "train" and row["reason"].endswith(" in train")
    }


def main(scratch, originals):
    images = shutil.copytree(originals, scratch / "images", copy_function=shutil.copyfile)
    copies, alike = add_copies(images)
    found = dropped(write_config(scratch / "project", images, "match", pack={"size": [144, 96]}))
    right = {path for path, (_, original) in copies.items() if original in found.get(path, "")}
    for kind in COPIES:
        print(f"{kind}: {sum(copies[path][0] == kind for path in right)} of {EACH} found")
    print(f"look-alikes taken for copies: {len(alike & found.keys())} of {EACH}")
    for path in sorted(found.keys() - right - alike):
        print(f"not added here, so counted as wrong: {path}: {found[path]}")
    print(f"precision {len(right) / len(found):.3f}, recall {len(right) / len(copies):.3f}")


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("images", type=absolute, help="{train,val,test}/<item>/<photo>.jpg")
    options = parser.parse_args()
    with scratch_folder() as folder:
        main(folder, options.images)
