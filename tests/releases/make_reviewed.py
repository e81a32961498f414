"""Record a project that has been through review: make_reviewed.py OUT.tar.xz

Like make_fixtures.py, it is run at the commit that brings a stored format in.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from make_fixtures import NOT_KEPT, anonymous, call, embeddings, start_project

from pipeline_alex.workspace import Project

CORRECTIONS = """\
exclude,label0/2.png,
relabel,label1/2.png,label2
merge,label3,label4
confirm,label5/0.png,label5
confirm,unsorted/a.png,label6
confirm,unsorted/b.png,new-3fa81c07
confirm,unsorted/c.png,new-3fa81c07
differ,unsorted/d.png,label7
check,unsorted/d.png,right
"""
# Of two photos that leave the shop's folder and are filed.
FILING = """\
confirm,{0},new-0badcafe
name,new-0badcafe,Trail jacket
colour,{0},Blue
assign,{1},label9
"""
UNSORTED = {"a": "label6/2", "b": "label19/0", "c": "label19/1", "d": "label19/2"}


def record_downloads(shop, kept):
    """A project whose table names the shop's photos by URL."""
    handler = partial(SimpleHTTPRequestHandler, directory=shop / "photos")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        rows = [
            f"http://127.0.0.1:{server.server_port}/label{label}/{number}.png,label{label}\n"
            for label in range(8)
            for number in range(2)
        ]
        (root := shop.with_name("feed") / "export").mkdir(parents=True)
        (root / "feed.csv").write_text("url,product\n" + "".join(rows))
        words = ["--images", "export", "--task", "match", "--set", "index.download=true"]
        call(root.parent, "pipeline-alex", "init", ".", *words)
        call(root.parent, "pipeline-alex", "index")
        server.shutdown()
    shutil.copytree(root.parent, kept / "feed", ignore=shutil.ignore_patterns(*NOT_KEPT))


def main(out):
    with tempfile.TemporaryDirectory() as name:
        train = {"model": "dinov2", "freeze": True, "epochs": 1, "embedding": 8}
        root, kept = start_project(Path(name) / "shop", "match", train), Path(name) / "kept"
        photos = root / "photos"
        (photos / "unsorted").mkdir()
        for new, old in UNSORTED.items():
            (photos / f"{old}.png").rename(photos / f"unsorted/{new}.png")
        (photos / "label19").rmdir()
        new = [(photos / f"label{n}/2.png").rename(Path(name, f"{n}.png")) for n in (8, 9)]
        with (root / "config/corrections.csv").open("a") as file:
            file.write(CORRECTIONS + FILING.format(*map(Project.open(root).filed.add, new)))
        config = root / "config/config.yaml"
        config.write_text(config.read_text().replace("layout: folders", "layout: auto"))
        call(root, "snakemake", "--cores", "1")
        call(root, "snakemake", "--cores", "1", "--forcerun", "train")  # which fills the archive
        record_downloads(root, kept)
        shutil.copytree(root, kept / "shop", ignore=shutil.ignore_patterns(*NOT_KEPT))
        found = embeddings(root / "results/train/model.pt", photos)
        (kept / "recorded.json").write_text(json.dumps({"embeddings": found}))
        with tarfile.open(out, "w:xz", preset=9) as archive:
            archive.add(kept, ".", filter=anonymous)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
