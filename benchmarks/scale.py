"""Time per file and peak memory of index and pack, on generated files: scale.py [COUNT...]"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import command, write_config
from PIL import Image

with tempfile.TemporaryDirectory() as name:
    images, made, random, rates = Path(name) / "images", 0, np.random.default_rng(0), []
    for label in range(100):
        (images / str(label)).mkdir(parents=True)
    for count in map(int, sys.argv[1:] or (60_000, 600_000)):
        for number in range(made, made := count):
            blocks = Image.fromarray(random.integers(256, size=(4, 4, 3), dtype=np.uint8))
            blocks.resize((32, 32)).save(f"{images}/{number % 100}/{number}.jpg")
        pack = {"size": [32, 32], "batch_size": 1024}
        root = write_config(Path(name) / str(count), images, pack=pack)
        seconds, memory = command(["pipeline-alex", "pack"], root)
        rates.append(seconds / count)
        print(
            f"{count:,} files: {seconds:.0f} s, {rates[-1] * 1e6:.0f} µs each "
            f"({rates[-1] / rates[0]:.2f} times the first), peak {memory:,.0f} MB",
            flush=True,
        )
