"""What the user asked for in `train.model`, as each kind of encoder is given it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.files import home_expanded, read_json
from pipeline_alex.models.spec import Size
from pipeline_alex.records import Stored


@dataclass(frozen=True)
class Request:
    name: str
    size: Size
    settings: TrainSettings
    project: Path

    @property
    def pretrained(self) -> bool:
        return self.settings.pretrained

    @property
    def folder(self) -> Path:
        return self.project / home_expanded(self.name)

    @cached_property
    def saved_config(self) -> Stored | None:
        """The config.json, if the name is that of a folder with one."""
        return read_json(self.folder / "config.json") if self.folder.is_dir() else None

    @property
    def place(self) -> str:
        """The folder, or else the name as a hub knows it."""
        if self.saved_config:
            return str(self.folder)
        return self.name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")
