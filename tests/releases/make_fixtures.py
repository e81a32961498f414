"""Record what the installed pipeline-alex stores: make_fixtures.py OUT.tar.xz [--models-only]

Run it at the commit that brings a stored format in. It uses only the public commands and names.
"""

import argparse
import csv
import json
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image

import pipeline_alex

EXACT = {"threads": 1, "device": "cpu", "precision": "float32", "batch_size": 8, "lr": 0.002}
SCRATCH = {"model": "speedrun", "width": 0.1, "epochs": 2, "augment": {"pad": 1, "colour": 0.2}}
SIZED = [  # cut encoders and mixed grids
    {"model": "dinov2", "layer": 1, "size": [21, 21]},
    {"model": "resnet", "layer": 1, "grey": True, "size": [40, 40]},
]
PROJECTS = {
    "match": ("match", SCRATCH | {"average": 0.9}),
    "classify": ("classify", SCRATCH | {"optimizer": "sgd", "lr": 0.02}),
    "frozen": (
        "match",
        {"candidates": ["dinov2", "resnet"], "freeze": True, "epochs": 2, "embedding": 8},
    ),
    "tuned": ("classify", {"model": "dinov2", "freeze": False, "fit": False, "epochs": 2}),
    "sized": ("match", {"views": SIZED, "freeze": True, "epochs": 2, "embedding": 8}),
}
# What `init` would choose by itself, and a later version might choose otherwise.
PINNED = {"schedule": "constant", "warmup": 0, "mirror_average": False}
TRANSFORMER = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2}
PATCHES = TRANSFORMER | {"intermediate_size": 16, "image_size": 32, "patch_size": 8}
TEXT = TRANSFORMER | {"intermediate_size": 16, "vocab_size": 8}
FAMILIES = {
    "dinov2": TRANSFORMER | {"image_size": 28, "patch_size": 7},
    "vit": PATCHES,
    "clip": {"vision_config": PATCHES, "text_config": TEXT, "projection_dim": 8},
    "siglip": {"vision_config": PATCHES, "text_config": TEXT},
    "swin": {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2},
    "convnext": {"hidden_sizes": [8, 8, 8, 8], "depths": [1, 1, 1, 1]},
}
NOT_KEPT = (".git", ".snakemake", "logs", "tmp", "cache", "features", "fit-*.pt", "__pycache__")


def write_photos(folder, labels, each):
    for label in range(labels):
        (folder / f"label{label}").mkdir(parents=True)
        for number in range(each):
            shared = np.random.default_rng(label).uniform(0, 110, (4, 4, 3))
            own = np.random.default_rng([label, number, 1]).uniform(0, 145, (4, 4, 3))
            image = Image.fromarray((shared + own).astype(np.uint8))
            image.resize((32, 32), Image.Resampling.NEAREST).save(
                folder / f"label{label}/{number}.png"
            )


def write_tags(folder):
    """One column that takes one value, and one that takes any number."""
    rows = [
        f"label{label}/{number}.png,colour{label},{('silk', 'wool', 'silk;wool')[label]}\n"
        for label in range(3)
        for number in range(16)
    ]
    (folder / "tags.csv").write_text("path,colour,material\n" + "".join(rows))


def write_encoder(folder):
    torch.manual_seed(0)
    if folder.name == "resnet":
        model = timm.create_model("test_resnet", num_classes=0)
        for weight in model.parameters():  # few values compress well, and none leaves a block idle
            scale = weight.data.std().nan_to_num().clamp(min=1e-3)
            weight.data = weight.data.sign() * scale if weight.ndim > 1 else weight.data + 0.25
        timm.models.save_for_hf(model, folder, safe_serialization=True)
    else:
        config = transformers.AutoConfig.for_model(folder.name, **FAMILIES[folder.name])
        model = transformers.AutoModel.from_config(config)
        for weight in model.parameters():  # large enough that two swapped weights would show
            weight.data += 0.2 * torch.randn_like(weight)
        model.save_pretrained(folder)


def call(root, *words):
    subprocess.run(words, cwd=root, check=True)


def start_project(root, task, train):
    write_photos(root / "photos", *(20, 3) if task == "match" else (3, 16))
    viewed = [view["model"] for view in train.get("views", ())]
    for name in {train.get("model"), *train.get("candidates", ()), *viewed}:
        if name in (*FAMILIES, "resnet"):
            write_encoder(root / name)
    sections = {
        "index": {"val": 0.2, "test": 0.2},
        "pack": {"size": [32, 32], "batch_size": 16},
        "train": EXACT | PINNED | train,
        "evaluate": {"resamples": 100, "examples": 1},
    }
    if task == "tag":
        write_tags(root / "photos")
        sections["index"]["columns"] = {"label": ["colour", "material"]}
    sets = [word for k, v in sections.items() for word in ("--set", f"{k}={json.dumps(v)}")]
    call(root, "pipeline-alex", "init", ".", "--images", "photos", "--task", task, *sets)
    return root


def embeddings(model, photos):
    return pipeline_alex.load(model).embed(sorted(photos.glob("*/0.png"))[:3]).tolist()


def curve(root):
    with (root / "results/train/history.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["train_loss"]]
    return {name: [float(row[name]) for row in rows] for name in ("train_loss", "val_loss")}


def record_project(kept, scratch, name):
    """The project after 2 epochs under both engines, and its loss curve carried on to 4."""
    root = start_project(scratch / name, *PROJECTS[name])
    call(root, "snakemake", "--cores", "1")
    call(root, "dvc", "repro")
    shutil.copytree(root, kept / name, ignore=shutil.ignore_patterns(*NOT_KEPT))
    files = [root / "results/train/model.pt", *root.glob("results/train/snapshots/*")]
    found = {f"{name}/{f.relative_to(root)}": embeddings(f, root / "photos") for f in files}
    call(root, "snakemake", "--cores", "1", "train", "--config", "train={epochs: 4}")
    return found, curve(root)


def record_model(kept, scratch, name):
    # Under transformers 5.0, the code of format 1 fails on CLIP's layers. SigLIP is built alike.
    unread = ("clip", "siglip") if transformers.__version__.startswith("5.0.") else ()
    layers = [None] if name in ("swin", "speedrun", *unread) else [None, 1]
    views = [{"model": name, "layer": layer} for layer in layers]
    train = {"model": name, "epochs": 0, "embedding": 8, "width": 0.1}
    train |= {} if name == "speedrun" else {"views": views}
    root = start_project(scratch / f"model-{name}", "match", train)
    call(root, "pipeline-alex", "train")
    model = shutil.copy(root / "results/train/model.pt", kept / f"{name}.pt")
    return {f"{name}.pt": embeddings(model, root / "photos")}


def record_tagger(kept, scratch):
    """The tags of three photos, which rest on the stored thresholds and calibration."""
    root = start_project(scratch / "tag", "tag", {"model": "dinov2", "freeze": True, "epochs": 1})
    call(root, "pipeline-alex", "train")
    model = pipeline_alex.load(shutil.copy(root / "results/train/model.pt", kept / "tag.pt"))
    return [dict(found.tags) for found in model.predict(sorted(root.glob("photos/*/0.png")))]


def anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def main(out, models_only):
    with tempfile.TemporaryDirectory() as name:
        scratch, kept = Path(name), Path(name) / "kept"
        recorded = {"transformers": transformers.__version__, "embeddings": {}, "curves": {}}
        for project in ["tuned"] if models_only else PROJECTS:
            found, recorded["curves"][project] = record_project(kept, scratch, project)
            recorded["embeddings"] |= found
        for model in ("speedrun", "resnet", *FAMILIES):
            recorded["embeddings"] |= record_model(kept, scratch, model)
        if not models_only:
            recorded["tags"] = record_tagger(kept, scratch)
        (kept / "recorded.json").write_text(json.dumps(recorded))
        with tarfile.open(out, "w:xz", preset=9) as archive:
            archive.add(kept, ".", filter=anonymous)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "--models-only", action="store_true", help="for another version of transformers or timm"
    )
    main(**vars(parser.parse_args()))
