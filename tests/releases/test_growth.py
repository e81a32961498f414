"""A later version, played by a copy of the source with more settings and fields, redoes nothing."""

import shutil
import sys

from support import REPOSITORY, build, shell, work_log

ADDED = {
    "config/schema.py": {
        f"class {section}(Section):\n": '    novel: int = setting(3, "New")\n'
        for section in ("IndexSettings", "PackSettings", "TrainSettings", "Augment", "Config")
    },
    "dataset/entry.py": {"    scored: bool = True\n": '    novel: str = ""\n'},
    "models/spec.py": {"class TowerSpec(Record):\n": "    novel: bool = False\n"},
    "engine/receipts.py": {"class Receipt(Record):\n": "    novel: int = 0\n"},
}


def test_new_settings_and_fields_at_their_defaults_change_nothing_stored(project, tmp_path):
    later = shutil.copytree(REPOSITORY / "src/pipeline_alex", tmp_path / "later/pipeline_alex")
    for name, additions in ADDED.items():
        text = (later / name).read_text()
        for line, addition in additions.items():
            assert line in text
            text = text.replace(line, line + addition)
        (later / name).write_text(text)
    entries = (project / "results/index/entries.json").read_bytes()
    (project / "results/train/model.pt").unlink()
    steps = ("status", "index --fresh", "pack --fresh", "train")
    commands = "; ".join(f"{sys.executable} -m pipeline_alex {step}" for step in steps)

    output = shell(project, commands, PYTHONPATH=str(later.parent))

    assert output.startswith("train: model.pt is missing\n")
    assert "carrying on after epoch 2" in output
    assert (project / "results/index/entries.json").read_bytes() == entries
    assert [line["stage"] for line in work_log(project)[-3:]] == ["index", "pack", "train"]
    assert build(project, "train") == []  # and today's version reads what that one stored
