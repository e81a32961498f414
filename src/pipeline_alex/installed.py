"""The workflow files that are installed with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel has a copy of them under template/. In a checkout, they are at the top.
WORKFLOW_SOURCE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parents[1]
_COPIED = ("Snakefile", "dvc.yaml", "profiles/default/config.yaml", "profiles/slurm/config.yaml")


def workflow_files() -> dict[str, str]:
    """The text of each file that `init` and `upgrade` copy into a project, by its path there."""
    return {name: (WORKFLOW_SOURCE / name).read_text(encoding="utf-8") for name in _COPIED}
