"""The README that `init` writes, for the colleague who takes the project over."""

import re
from pathlib import Path

from pipeline_alex.config.schema import Config
from pipeline_alex.tasks import task_named

_TEXT = """\
# {name}

A pipeline-alex project. Its model {purpose}.

## The data

At the start: {seen}, read from {images} as {layout}.
{whereabouts}
`results/pack/manifest.csv` has a row for each file, and `config/corrections.csv` corrects labels.
`pipeline-alex review` asks about missing and suspect labels, and writes the answers there.

## Hand it over

```sh
dvc remote add -d store URL    # once: a folder or a bucket that your colleague can reach
dvc repro && git add -A && git commit -m "Train" && dvc push && git push
```

## Take it over

With pipeline-alex installed, in a clone:

```sh
dvc pull                # the batches, the model and the report
pipeline-alex status    # what is due, and why
snakemake --cores 8     # redoes only that; or: dvc repro
```

The settings are in `config/config.yaml`, and the scores in `results/evaluate/report.html`.

## Use the model

```sh
{commands}
pipeline-alex serve     # a page, and an HTTP API
```
"""


def readme_text(name: str, config: Config, seen: str, layout: str) -> str:
    task = task_named(config.task)
    whereabouts = "The images lie in the project, so `dvc pull` brings them too."
    if Path(config.images).is_absolute() or config.images.startswith("../"):
        whereabouts = "The images lie outside the project. Without them, a clone uses the batches."
    return _TEXT.format(
        name=_escaped(name),
        purpose=task.purpose,
        seen=seen,
        images=_escaped(config.images),
        layout=_escaped(layout),
        whereabouts=whereabouts,
        commands="\n".join(f"pipeline-alex {command}" for command in task.commands),
    )


def _escaped(text: str) -> str:
    """The text with Markdown's special characters escaped."""
    return re.sub(r"([\\`*_\[\]<>&#|])", r"\\\1", " ".join(text.split()))
