"""Time per file and peak memory of index and pack, on generated files: scale.py [COUNT...]"""

import sys
import tempfile
from pathlib import Path

from measuring import command, write_config, write_noise

with tempfile.TemporaryDirectory() as name:
    images, made, rates = Path(name) / "images", 0, []
    for count in map(int, sys.argv[1:] or (60_000, 600_000)):
        write_noise(images, range(made, count), 32)
        made = count
        pack = {"size": [32, 32], "batch_size": 1024}
        root = write_config(Path(name) / str(count), images, pack=pack)
        seconds, memory = command(["pipeline-alex", "pack"], root)
        rates.append(seconds / count)
        print(
            f"{count:,} files: {seconds:.0f} s, {rates[-1] * 1e6:.0f} µs each "
            f"({rates[-1] / rates[0]:.2f} times the first), peak {memory:,.0f} MB",
            flush=True,
        )
