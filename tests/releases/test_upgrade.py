import shutil

import pytest
from support import REPOSITORY, build, contents, shell, work_of

from pipeline_alex.project.upgrade import upgrade_project

OWN_RULE = (
    'rule mine:\n    input:\n        engine.done("train"),\n    shell:\n        "echo mine"\n'
)


@pytest.fixture
def old(releases, tmp_path):
    return shutil.copytree(releases["format1"] / "match", tmp_path / "project")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
    return path.read_text()


def test_an_untouched_project_gets_todays_files_and_nothing_else_changes(old):
    before = contents(old / "results") | contents(old / "config")
    assert "Snakefile: updated." in upgrade_project(old)
    for name in ("Snakefile", "dvc.yaml", "profiles/default/config.yaml"):
        assert (old / name).read_text() == (REPOSITORY / name).read_text()
    assert not (old / "workflow").exists()
    assert contents(old / "results") | contents(old / "config") == before
    assert upgrade_project(old) == []


def test_a_project_that_lacks_a_stage_is_up_to_date_and_told_of_it(old, cli, monkeypatch):
    monkeypatch.chdir(old)
    build(old)
    printed = cli("status")
    assert printed.out == "Everything is up to date.\n"
    assert "would add the stage propose" in printed.err
    upgrade_project(old)
    assert cli("status").out == "propose: not run yet\n"


def test_no_edit_is_lost(old):
    edit(old / "Snakefile", "rule index:", f"{OWN_RULE}\n\nrule index:")
    snakefile = edit(old / "Snakefile", "runtime=1440", "runtime=9999")
    script = edit(old / "workflow/scripts/train.py", "run_job(", "print('mine')\nrun_job(")
    edit(old / "profiles/slurm/config.yaml", "# default-resources:", "default-resources:")
    said = "\n".join(upgrade_project(old))
    assert OWN_RULE in (old / "Snakefile").read_text()
    assert "WITHOUT your edits to rule train" in said
    assert (old / "Snakefile.before-upgrade").read_text() == snakefile
    assert (old / "workflow/scripts/train.py.before-upgrade").read_text() == script
    assert "\ndefault-resources:" in (old / "profiles/slurm/config.yaml").read_text()
    assert upgrade_project(old) == []


@pytest.mark.slow
def test_an_edited_script_is_reported_and_an_upgraded_project_only_proposes(old):
    edit(old / "Snakefile", "rule index:", f"{OWN_RULE}\n\nrule index:")
    edit(old / "workflow/scripts/train.py", "run_job(", "print('mine')\nrun_job(")
    assert "workflow/scripts/train.py was edited" in shell(old, "snakemake -n")
    shell(old, "git init -q; pipeline-alex upgrade")
    build(old)
    assert work_of(old, lambda: shell(old, "snakemake --cores 8")) == ["propose"]
    assert work_of(old, lambda: shell(old, "dvc repro; snakemake --cores 8 mine")) == []
