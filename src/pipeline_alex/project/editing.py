"""Editing config.yaml, for `pipeline-alex set` and `pipeline-alex upgrade --minutes`."""

import io
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from pathlib import Path

from ruamel.yaml import YAML

from pipeline_alex.config.loading import CONFIG_FILE, Settings, merged, read_settings
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import write_text
from pipeline_alex.project.config_text import as_yaml
from pipeline_alex.project.suggest import look_at, selection_settings
from pipeline_alex.project.upgrade import keep_copy
from pipeline_alex.tasks import checked_config
from pipeline_alex.text import read_text
from pipeline_alex.workspace import Project


def take_budget(root: Path, minutes: float) -> list[str]:
    """Write the encoder settings that `init` would today. Returns what changed."""
    project, path = Project.open(root), root / CONFIG_FILE
    config, train = project.config, project.config.train
    if train.model != "auto" or train.views or train.start_from:
        raise PipelineError(
            f"{path} names its own model, and --minutes chooses one. Set train.model to auto, and "
            "train.views and train.start_from to null."
        )
    wanted = selection_settings(look_at(project.scan, minutes, train.device), config)
    if train.augment.crop or wanted["pack"]["size"][0] <= config.pack.size[0]:
        del wanted["pack"]  # each encoder scales its input down by itself
    if changes := change_settings(root, wanted, keeps_copy=True):
        return [*changes, "The next run trains a new model."]
    return [f"{path} has those settings already."]


def change_settings(root: Path, wanted: Settings, *, keeps_copy: bool = False) -> list[str]:
    """A line for each setting that changed. The file keeps its comments and its other settings."""
    path = root / CONFIG_FILE
    written = read_settings(path)[0]
    now = checked_config(written, path).model_dump(mode="json")
    checked = checked_config(merged(written, wanted), path).model_dump(mode="json")
    editor = YAML()
    editor.preserve_quotes, editor.default_flow_style, editor.width = True, None, 1 << 20
    editor.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )

    def change(section: Settings, asked: Settings, *keys: str) -> Iterator[str]:
        old, new = (reduce(getitem, keys, values) for values in (now, checked))
        for name, value in asked.items():
            if isinstance(value, dict) and isinstance(old.get(name), dict):
                inner = section.get(name) or editor.map()
                yield from change(inner, value, *keys, name)
                if inner:
                    section[name] = inner
            elif name not in old or new[name] != old[name]:
                section[name] = editor.load(as_yaml(new[name]))
                yield f"{'.'.join((*keys, name))}: {as_yaml(old.get(name))} -> {as_yaml(new[name])}"

    document = editor.load(read_text(path))
    if changes := list(change(document, wanted)):
        editor.dump(document, text := io.StringIO())
        if keeps_copy:
            changes.append(f"The old settings are kept as {keep_copy(path)}.")
        write_text(path, text.getvalue())
    return changes
