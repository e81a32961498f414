import shutil

import pytest
from support import REPOSITORY, contents

from pipeline_alex.project.upgrade import upgrade_project


@pytest.fixture
def old(releases, tmp_path):
    return shutil.copytree(releases["format1"] / "match", tmp_path / "project")


def test_an_old_project_gets_todays_files_and_nothing_else_changes(old):
    before = contents(old / "results") | contents(old / "config")
    upgrade_project(old)
    for name in ("Snakefile", "dvc.yaml", "profiles/default/config.yaml"):
        assert (old / name).read_text() == (REPOSITORY / name).read_text()
    assert contents(old / "results") | contents(old / "config") == before
    assert upgrade_project(old) == []


def test_status_tells_an_old_project_to_upgrade(old, cli, monkeypatch):
    monkeypatch.chdir(old)
    assert "Run `pipeline-alex upgrade` once" in cli("status").err
    cli("upgrade")
    assert "upgrade" not in cli("status").err


def test_every_edit_is_kept_in_a_copy_and_shown_in_the_difference(old):
    snakefile, saved = old / "Snakefile", []
    for comment in ("# café", "# second"):
        saved.append(f"{comment}\n{snakefile.read_text()}".replace("\n", "\r\n").encode("cp1252"))
        snakefile.write_bytes(saved[-1])
        report = upgrade_project(old)
    assert [path.read_bytes() for path in sorted(old.glob("Snakefile.before-upgrade*"))] == saved
    assert [line for line in report[2:] if line[0] in "+-"] == ["-# second"]
    assert report[-1].endswith("copy your edits back from Snakefile.before-upgrade-2.")
