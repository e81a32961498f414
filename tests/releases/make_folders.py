"""Record a release folder of each task: make_folders.py OUT.tar.xz

Like make_fixtures.py, it is run at the commit that brings a stored format in.
"""

import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from make_fixtures import anonymous, call, write_photos, write_tags

SETTINGS = ["pack.size=[16,16]", "train.model=linear", "train.epochs=5", "train.device=cpu"]
PROJECTS = {
    "match": ((80, 2), ["index.val=0.45", "train.embedding=16"]),
    "classify": ((3, 16), []),
    "tag": ((3, 16), ["index.columns.label=[colour, material]"]),
}


def record(task, work, kept):
    photos, shop = work / f"{task}-photos", work / task
    counts, settings = PROJECTS[task]
    write_photos(photos, *counts)
    if task == "tag":
        write_tags(photos)
    # These are the queries. The last two products are new to a matching model.
    (queries := kept / f"{task}-queries").mkdir()
    write_photos(more := work / f"{task}-more", counts[0] + 2, counts[1] + 1)
    for label in {0, 1, 2, counts[0], counts[0] + 1}:
        shutil.copy(more / f"label{label}/{counts[1]}.png", queries / f"{label}.png")
    sets = [word for setting in SETTINGS + settings for word in ("--set", setting)]
    call(work, "pipeline-alex", "init", shop, "--images", photos, "--task", task, *sets)
    call(shop, "pipeline-alex", "train")
    call(shop, "pipeline-alex", "release", kept / task)
    next((kept / task).glob("*.whl")).unlink()  # the tests open it with today's code
    command = "assign" if task == "match" else "predict"
    call(kept, "pipeline-alex", command, queries.name, "--model", task, "--out", f"{task}.csv")


def main():
    with tempfile.TemporaryDirectory() as name:
        (kept := Path(name, "kept")).mkdir()
        for task in PROJECTS:
            record(task, Path(name), kept)
        with tarfile.open(sys.argv[1], "w:xz") as archive:
            archive.add(kept, ".", filter=anonymous)


if __name__ == "__main__":
    main()
