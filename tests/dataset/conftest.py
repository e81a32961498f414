"""A folder of stand-in photos and tables, and how it is read."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import pytest
from PIL import Image

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.survey import Survey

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

    def survey(self, kind="class", **settings):
        return Survey(self.root, IndexSettings(**settings), kind)

    def reading(self, kind="class", **settings):
        return self.survey(kind, **settings).reading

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
