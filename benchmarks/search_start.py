"""A search of an embedded gallery, from start to answer, against an earlier release's.

search_start.py MODEL GALLERY EARLIER_SRC, with a model that both can open.
"""

import resource
import sys
import tempfile
from pathlib import Path

from measuring import ENVIRONMENT, command

import pipeline_alex

model, gallery, earlier = (Path(word).absolute() for word in sys.argv[1:])
search = [sys.executable, "-m", "pipeline_alex", "search", next(gallery.rglob("*.jpg"))]
sources = {"earlier": earlier, "this": Path(pipeline_alex.__file__).parents[1]}
times = {name: [] for name in sources}
with tempfile.TemporaryDirectory() as cache:
    for _ in range(4):
        for name, source in sources.items():
            ENVIRONMENT.update(PYTHONPATH=str(source), XDG_CACHE_HOME=f"{cache}/{name}")
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            command([*search, "--gallery", gallery, "--model", model], cache)
            times[name].append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
for name, (first, *later) in times.items():
    ratio = min(later) / min(times["earlier"][1:])
    print(f"{name}: first {first:.1f} CPU s, then {min(later):.1f} ({ratio:.2f} of the earlier)")
