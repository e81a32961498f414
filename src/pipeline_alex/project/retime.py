"""`pipeline-alex upgrade --minutes`: the encoder settings that `init` would write today."""

import io
from pathlib import Path

from ruamel.yaml import YAML

from pipeline_alex.config.loading import CONFIG_FILE, merged
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import write_text
from pipeline_alex.project.config_text import as_yaml
from pipeline_alex.project.suggest import look_at, selection_settings
from pipeline_alex.project.upgrade import keep_copy
from pipeline_alex.tasks import checked_config
from pipeline_alex.text import read_text
from pipeline_alex.workspace import Project


def take_budget(root: Path, minutes: float) -> list[str]:
    """A line for each setting that changed. The file keeps its comments and its other settings."""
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
    now = config.model_dump(mode="json")
    checked_config(merged(now, wanted), path)
    editor = YAML()
    editor.preserve_quotes, editor.default_flow_style, editor.width = True, None, 1 << 20
    editor.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    document, changes = editor.load(read_text(path)), []
    for section, values in wanted.items():
        for name, value in values.items():
            if value != now[section][name]:
                document[section] = document.get(section) or editor.map()
                document[section][name] = editor.load(as_yaml(value))
                changes.append(
                    f"{section}.{name}: {as_yaml(now[section][name])} -> {as_yaml(value)}"
                )
    if not changes:
        return [f"{path} has those settings already."]
    editor.dump(document, text := io.StringIO())
    copy = keep_copy(path)
    write_text(path, text.getvalue())
    return [*changes, f"The old settings are kept as {copy}. The next run trains a new model."]
