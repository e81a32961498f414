"""A project's workflow files: as `init` writes them today, and as earlier releases did."""

from pathlib import Path

from pipeline_alex.installed import WORKFLOW_SOURCE

SNAKEFILE = "Snakefile"
_FILES = (SNAKEFILE, "dvc.yaml", "profiles/default/config.yaml", "profiles/slurm/config.yaml")
# A numbered folder for each release, with those of its files that have changed since.
_RELEASED = Path(__file__).parent / "released"
# Release 1 gave each stage a script, all with the same text.
STAGE_SCRIPTS = tuple(
    f"workflow/scripts/{stage}.py"
    for stage in ("index", "pack", "mean", "labels", "train", "evaluate")
)


def workflow_files() -> dict[str, str]:
    return {name: text_of(WORKFLOW_SOURCE / name) for name in _FILES}


def earlier_texts(name: str) -> list[str]:
    return [text_of(path) for path in sorted(_RELEASED.glob(f"*/{name}"))]


def edited_scripts(root: Path) -> list[str]:
    released = earlier_texts("script.txt")
    return [s for s in STAGE_SCRIPTS if (root / s).is_file() and text_of(root / s) not in released]


def text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="backslashreplace")
