"""A folder of stand-in photos and tables, and how it is read."""

import csv
import io
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest
from PIL import Image

from pipeline_alex import PipelineError
from pipeline_alex.config.loading import parse_assignments
from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.layouts import is_complete
from pipeline_alex.dataset.scan import DatasetScan
from pipeline_alex.project.asking import settled_layout

_TASKS = {"item": "match", "class": "classify", "tag": "tag"}
_PNG = io.BytesIO()
Image.new("RGB", (40, 20)).save(_PNG, "PNG")


@dataclass
class Folder:
    root: Path

    def photos(self, *names):
        """Each is an image, and their bytes differ."""
        for name in names:
            self.write(name, _PNG.getvalue() + name.encode())
        return self

    def write(self, name, content):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def table(self, name, *rows):
        csv.writer(text := io.StringIO()).writerows(rows)
        return self.write(name, text.getvalue())

    def scan(self, kind="class", **settings):
        return DatasetScan(self.root, IndexSettings(**settings), kind)

    def reading(self, kind="class", **settings):
        scan = self.scan(kind, **settings)
        assert is_complete(IndexSettings(**scan.detected.settings.model_dump()))
        return scan.parsed

    def first_answers(self, kind="class"):
        """The settings of the command that a stop prints."""
        with pytest.raises(PipelineError, match="This command") as stop:
            settled_layout(self.root, {"images": "any", "task": _TASKS[kind]}, [], [])
        words = shlex.split(str(stop.value).splitlines()[-1])
        return parse_assignments(words[2::2])["index"]

    def facts(self, *names, kind="class", **settings):
        """For each image in use, these fields of its entry, with a space between them."""
        return {
            entry.path: " ".join(str(getattr(entry, name)) for name in names).strip()
            for entry in self.reading(kind, **settings).entries
            if entry.used
        }


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    return Folder(tmp_path / "images")
