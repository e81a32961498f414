"""A run with nothing to do, and one after adding 10 photos: reruns.py FOLDER_OF_CLASSES"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import command, fastest, init
from PIL import Image

with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    images, root = shutil.copytree(sys.argv[1], scratch / "images"), scratch / "project"
    init(root, images, "classify", "train.model=linear", "train.epochs=0")
    prepare = ["snakemake", "--cores", 8, "mean", "labels"]
    first, _ = command(prepare, root)
    command(["snakemake", "--cores", 8], root)
    idle = fastest(lambda: command(["snakemake", "--cores", 8], root))
    find = fastest(lambda: command(["find", images, "-type", "f", "-printf", "%s %T@ %p\n"], root))
    (scratch / "Snakefile").write_text("rule all:\n    input: 'Snakefile'\n")
    start_up = fastest(lambda: command(["snakemake", "--cores", 8], scratch))
    folders = sorted({path.parent for path in images.rglob("*.jpg")})
    for number in range(10):
        noise = np.random.default_rng(number).integers(256, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(noise).save(folders[-1 - number % len(folders)] / f"added{number}.jpg")
    time.sleep(2)
    added, _ = command(prepare, root)
    print((root / "logs/runs.jsonl").read_text())

print(f"nothing to do {idle:.2f} s; find with stat {find:.2f} s; start-up {start_up:.2f} s")
print(f"  {idle / (find + start_up):.2f} times their sum")
print(f"first run {first:.1f} s; after adding 10 photos {added:.1f} s: {added / first:.2f} of it")
